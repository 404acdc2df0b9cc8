# A small site: one replica, and the lake on a volume that is maintained every night.
config:
  brokers: kafka:9092
  topic: job-events
  lake: /data/lake
  memory_budget: 256MiB
  max_open_jobs: 200000
persistence:
  size: 20Gi
maintenance:
  enabled: true
