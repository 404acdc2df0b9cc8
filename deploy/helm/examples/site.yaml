# The site behind a login proxy, which is the only pod that may reach it.
config:
  brokers: kafka:9092
  topic: job-events
  lake: /data/lake
serve:
  enabled: true
  userHeader: X-Forwarded-User
  trustedProxy: [10.244.0.0/16]
  from:
    - podSelector:
        matchLabels: {app.kubernetes.io/name: oauth2-proxy}
  files:
    site.toml: |
      currency = "EUR"
      accounts = "accounts.csv"
      administrators = ["ann"]

      [[rate]]
      cpu_hour = 0.02
    accounts.csv: |
      account,faculty
      physics,science
