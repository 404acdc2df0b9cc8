# MSK with IAM and a lake in S3, both through the pod's role, with metrics and traces for a collector.
config:
  brokers: b-1.jobs.abc123.c2.kafka.eu-west-1.amazonaws.com:9098
  topic: job-events
  lake: s3://lakes/jobs
  security_protocol: SASL_SSL
  sasl_mechanism: AWS_MSK_IAM
  otlp: http://collector.monitoring:4318
  otlp_traces: true
replicaCount: 3
serviceAccount:
  annotations:
    eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/stream-svc
