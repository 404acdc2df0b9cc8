# Two live feeds: HTCondor's event log on a shared volume, and Celery's events from Redis.
config:
  brokers: kafka:9092
  topic: job-events
  lake: s3://lakes/jobs
envFrom:
  - secretRef: {name: lake-credentials}
forwarders:
  htcondor:
    sources: [/var/log/condor/EventLog]
    config: {cluster: pool, timezone: Europe/Berlin}
    envFrom: []  # it needs no access to the lake
    volumes:
      - name: logs
        persistentVolumeClaim: {claimName: condor-logs, readOnly: true}
    volumeMounts:
      - {name: logs, mountPath: /var/log/condor, readOnly: true}
  celery:
    sources: [redis://redis:6379/0]
    config: {cluster: workers}
    envFrom: []
    env:
      - name: STREAM_SVC_CELERY_PASSWORD
        valueFrom:
          secretKeyRef: {name: redis, key: password}
