# The service's settings, named as in its TOML file (docs/reference/settings.md). The first three are required.
# Passwords and tokens are refused here: use envFrom or secretFiles.
config:
  # brokers: kafka:9092
  # topic: job-events
  # lake: s3://bucket/lake, or gs://bucket/lake, az://container/lake or a directory
  # OAuth or MSK's IAM (docs/guides/managed-kafka.md), and OpenTelemetry (docs/guides/opentelemetry.md):
  # sasl_mechanism: OAUTHBEARER
  # sasl_oauth_token_url: https://login.example.org/oauth2/token
  # otlp: http://collector:4318
  http: 0.0.0.0:9464
  log_format: json

# Up to one for each partition has work. A local lake allows only one.
replicaCount: 1

image:
  # Build the Dockerfile, and push it where the cluster can pull it.
  repository: stream-svc
  # By default the chart's appVersion.
  tag: ""
  # sha256:..., instead of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# These six are for every pod: the service, the site, the jobs and the forwarders.
env: []
envFrom: []
# Names of Secrets, each mounted as the folder /secrets/NAME.
secretFiles: []
volumes: []
volumeMounts: []
# One with `restartPolicy: Always` is a sidecar that does not keep a job from ending.
initContainers: []

# Sidecars of the service's pods. The site and each forwarder have their own.
extraContainers: []

# Memory that is left out here follows from config.memory_budget and config.max_open_jobs.
resources:
  requests:
    cpu: 500m

# The last flush may take 20 s, and leaving the group 5 s.
terminationGracePeriodSeconds: 45

# The volume of a lake that is a directory. It is kept when the release is uninstalled.
persistence:
  existingClaim: ""
  storageClass: ""
  size: 50Gi

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

serviceAccount:
  create: true
  name: ""
  # Such as the role that gives access to the bucket.
  annotations: {}

# Scaling on lag. It needs KEDA, and a Prometheus that scrapes the service.
autoscaling:
  enabled: false
  prometheusUrl: ""
  minReplicas: 1
  # More than the topic has partitions would be idle.
  maxReplicas: 6
  lagRecordsPerReplica: 500000

# A CronJob that runs `stream-svc maintain`. It expires by config.keep, such as [events=90d],
# and publishes if config.delta or config.iceberg is set.
maintenance:
  enabled: false
  schedule: "30 2 * * *"
  olderThan: 1d
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 2Gi}

# `stream-svc publish`, to config.delta or config.iceberg (docs/guides/other-engines.md).
publish:
  enabled: false
  schedule: "*/15 * * * *"
  # A Deployment that runs it with --follow, instead of the CronJob.
  follow: false
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 2Gi}

# A CronJob that runs only `stream-svc compact`. With maintenance, which compacts too, it is left out.
compaction:
  enabled: false
  schedule: "30 2 * * *"
  olderThan: 1d
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 2Gi}

# `stream-svc serve`, as the Service NAME-site (docs/guides/site.md). With replicaCount 0, it needs no Kafka.
serve:
  enabled: false
  replicas: 1
  # The texts of site.toml and of the accounts file that it names.
  files: {}
  # A login proxy's header, and its addresses or networks.
  userHeader: ""
  trustedProxy: []
  # Who may reach it, as a NetworkPolicy's peers. Name the proxy here if other pods share its network.
  # With none, that is everybody, or nobody if networkPolicy is enabled.
  from: []
  extraContainers: []
  # The port of a login proxy among those. The Service then leads there.
  proxyPort: 0
  resources:
    requests: {cpu: "1", memory: 1Gi}
    limits: {memory: 2Gi}

# It leads to the site, or without one to the live page and the metrics, which have no login.
ingress:
  enabled: false
  className: ""
  host: ""
  # The Secret of the host's certificate.
  tlsSecret: ""
  annotations: {}

# One `stream-svc forward --follow` for each name, with a small volume for its position.
# Its config and podSecurityContext are laid over the service's. Its env and the like replace those above.
forwarders: {}
#  slurm:
#    sources: [kafka://slurm-kafka:9092/jobcomp]
#    config: {cluster: hpc}

# These two need the Prometheus Operator. The labels are those that its Prometheus selects by.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
prometheusRule:
  enabled: false
  labels: {}
  # By an alert's name (docs/guides/alerts.md): enabled, expr, for or labels.
  alerts: {}

# A ConfigMap of the dashboards, for Grafana's sidecar.
dashboards:
  enabled: false
  labels:
    grafana_dashboard: "1"

networkPolicy:
  enabled: false
  # Who may reach the HTTP port. By default, the pods of this namespace.
  from:
    - podSelector: {}
  # Egress rules. With none, all is allowed; with some, only those and DNS.
  egress: []

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

fullnameOverride: ""
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# By default the replicas prefer different nodes.
topologySpreadConstraints: []
