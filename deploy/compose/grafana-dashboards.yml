apiVersion: 1
providers:
  - name: stream-svc
    type: file
    options:
      path: /etc/grafana/dashboards
