# Iceberg copies that follow the lake, nightly maintenance, and the site behind an Ingress and a login sidecar.
config:
  brokers: kafka:9092
  topic: job-events
  lake: s3://lakes/jobs
  iceberg: company.batch
  keep: [events=90d]
env:
  - {name: PYICEBERG_CATALOG__COMPANY__URI, value: "http://iceberg-catalog:8181"}
envFrom:
  - secretRef: {name: lake-credentials}
maintenance:
  enabled: true
publish:
  enabled: true
  follow: true
serve:
  enabled: true
  userHeader: X-Forwarded-Preferred-Username
  trustedProxy: [127.0.0.1]
  proxyPort: 4180
  extraContainers:
    - name: login
      image: quay.io/oauth2-proxy/oauth2-proxy:v7.12.0
      args: ["--http-address=0.0.0.0:4180", "--upstream=http://127.0.0.1:9464"]
      # Its provider, client and cookie secret, as OAUTH2_PROXY_* variables.
      envFrom:
        - secretRef: {name: login}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
  files:
    site.toml: |
      administrators = ["ann"]
ingress:
  enabled: true
  className: traefik
  host: jobs.example.org
  tlsSecret: jobs-tls
