# Kafka over TLS with SCRAM, scaling on lag, monitoring, and a closed network.
config:
  brokers: [kafka-0.kafka:9093, kafka-1.kafka:9093, kafka-2.kafka:9093]
  topic: job-events
  lake: s3://lakes/jobs
  security_protocol: SASL_SSL
  sasl_mechanism: SCRAM-SHA-512
  sasl_username: stream-svc
  sasl_password_file: /secrets/kafka-login/password
  tls_ca_file: /secrets/kafka-ca/ca.crt
  memory_budget: 2GiB
  max_open_jobs: 5000000
  metric_label: [account]
secretFiles: [kafka-login, kafka-ca]
envFrom:
  - secretRef: {name: lake-credentials}
autoscaling:
  enabled: true
  prometheusUrl: http://prometheus-operated.monitoring:9090
  minReplicas: 2
  maxReplicas: 12
maintenance:
  enabled: true
serviceMonitor:
  enabled: true
  labels: {release: kube-prometheus-stack}
prometheusRule:
  enabled: true
  labels: {release: kube-prometheus-stack}
  alerts:
    StreamSvcWaste: {enabled: false}
    StreamSvcStarvation:
      for: 2d
      labels: {severity: info}
dashboards:
  enabled: true
networkPolicy:
  enabled: true
  from:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  egress:
    - ports: [{port: 9093}, {port: 443}]
