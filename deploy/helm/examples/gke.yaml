# A lake in Google Cloud Storage, reached with GKE's Workload Identity.
config:
  brokers: kafka:9092
  topic: job-events
  lake: gs://lakes/jobs
replicaCount: 3
serviceAccount:
  annotations:
    iam.gke.io/gcp-service-account: stream-svc@my-project.iam.gserviceaccount.com
