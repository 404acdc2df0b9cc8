# A lake in Azure Blob Storage, reached with AKS's workload identity, and events from Event Hubs.
config:
  brokers: my-namespace.servicebus.windows.net:9093
  topic: job-events
  lake: az://lakes/jobs
  security_protocol: SASL_SSL
  sasl_username: $ConnectionString
  sasl_password_file: /secrets/event-hubs/connection-string
secretFiles: [event-hubs]
replicaCount: 3
env:
  - {name: AZURE_STORAGE_ACCOUNT, value: myaccount}
podLabels:
  azure.workload.identity/use: "true"
serviceAccount:
  annotations:
    azure.workload.identity/client-id: 00000000-0000-0000-0000-000000000000
