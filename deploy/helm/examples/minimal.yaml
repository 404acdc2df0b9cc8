# Three replicas and a lake in S3. The Secret has AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION.
config:
  brokers: kafka:9092
  topic: job-events
  lake: s3://lakes/jobs
replicaCount: 3
envFrom:
  - secretRef: {name: lake-credentials}
