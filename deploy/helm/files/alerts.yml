# Each alert has a runbook entry in docs/guides/alerts.md. The replicas are scraped as the job stream-svc,
# and forwarders as stream-svc-forward.
#
# A counter can be above 0 at its first scrape, which increase() does not see. `X unless X offset T`
# finds those.
groups:
  - name: stream-svc-pipeline
    rules:
      - alert: StreamSvcDown
        expr: absent(up{job="stream-svc"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of stream-svc answers Prometheus.
          runbook: docs/guides/alerts.md#streamsvcdown

      - alert: StreamSvcSourceSilent
        expr: |
          (
            (
              sum by (cluster) (increase(stream_svc_events_total{job="stream-svc"}[1d])) > 0
              or sum by (cluster) (stream_svc_jobs{job="stream-svc"}) > 0
            )
            unless on (cluster) (
              increase(stream_svc_events_total{job="stream-svc"}[1h]) > 0
              or (stream_svc_events_total{job="stream-svc"}
                unless stream_svc_events_total{job="stream-svc"} offset 1h)
            )
          )
          or on () sum(max_over_time(stream_svc_records_total{job="stream-svc"}[1h])) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No events are coming from {{ with $labels.cluster }}the cluster {{ . }}{{ else }}any cluster{{ end }}.
          runbook: docs/guides/alerts.md#streamsvcsourcesilent

      - alert: StreamSvcFallingBehind
        # In a rebalance the gauge is away for a moment, which must not start the wait again.
        expr: max by (topic) (max_over_time(stream_svc_lag_seconds{job="stream-svc"}[2m])) > 300
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Reading of {{ $labels.topic }} is {{ $value | humanizeDuration }} behind.
          runbook: docs/guides/alerts.md#streamsvcfallingbehind

      - alert: StreamSvcNotReady
        expr: max by (instance) (stream_svc_ready{job="stream-svc"}) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has not been ready for 10 minutes."
          runbook: docs/guides/alerts.md#streamsvcnotready

      - alert: StreamSvcLakeStalled
        expr: |
          max by (instance) (
            increase(stream_svc_records_total{job="stream-svc"}[5m]) > 0
            or increase(stream_svc_commit_failures_total{job="stream-svc", cause="store"}[5m]) > 0
          )
          unless on (instance) time() - stream_svc_last_commit_timestamp_seconds{job="stream-svc"} < 300
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has work, but the lake has taken no commit from it for 15 minutes."
          runbook: docs/guides/alerts.md#streamsvclakestalled

      - alert: StreamSvcPartitionHalted
        expr: max by (topic, partition) (max_over_time(stream_svc_partition_halted{job="stream-svc"}[2m])) == 1
        labels: {severity: critical}
        annotations:
          summary: Partition {{ $labels.partition }} of {{ $labels.topic }} is halted, and waits for an operator.
          runbook: docs/guides/alerts.md#streamsvcpartitionhalted

      - alert: StreamSvcRejects
        expr: |
          sum(
            (stream_svc_records_total{job="stream-svc", result="rejected"}
              unless last_over_time(stream_svc_records_total{job="stream-svc"}[1h] offset 1h))
            or increase(stream_svc_records_total{job="stream-svc", result="rejected"}[1h])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: Records were rejected in the last hour.
          runbook: docs/guides/alerts.md#streamsvcrejects

      - alert: StreamSvcOffsetGap
        expr: |
          sum(
            (stream_svc_offset_gaps_total{job="stream-svc"}
              unless last_over_time(stream_svc_offset_gaps_total{job="stream-svc"}[1h] offset 1h))
            or increase(stream_svc_offset_gaps_total{job="stream-svc"}[1h])
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: Kafka deleted records before they were read, so the lake lacks them.
          runbook: docs/guides/alerts.md#streamsvcoffsetgap

      - alert: StreamSvcJobsSpread
        # Only a sample of the jobs is compared, so finds can be hours apart.
        expr: |
          sum(
            (stream_svc_jobs_spread_total{job="stream-svc"}
              unless last_over_time(stream_svc_jobs_spread_total{job="stream-svc"}[1h] offset 1d))
            or increase(stream_svc_jobs_spread_total{job="stream-svc"}[1d])
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: Jobs are spread over partitions, so their hours are wrong. Key events by cluster and job id, and run `stream-svc repair`.
          runbook: docs/guides/alerts.md#streamsvcjobsspread

      - alert: StreamSvcNearOpenJobsCap
        expr: |
          max by (instance) (
            stream_svc_open_jobs_and_tasks{job="stream-svc"} / stream_svc_open_jobs_limit{job="stream-svc"}
          ) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds {{ $value | humanizePercentage }} of --max-open-jobs."
          runbook: docs/guides/alerts.md#streamsvcnearopenjobscap

      - alert: StreamSvcLimitReached
        expr: sum by (limit) (increase(stream_svc_limits_reached_total{job="stream-svc"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A replica reached its {{ $labels.limit }} limit in the last 30 minutes.
          runbook: docs/guides/alerts.md#streamsvclimitreached

      - alert: StreamSvcSeriesFolded
        expr: sum by (metric) (increase(stream_svc_dropped_series_total{job="stream-svc"}[30m])) > 0
        labels: {severity: info}
        annotations:
          summary: The metric {{ $labels.metric }} has reached --max-series.
          runbook: docs/guides/alerts.md#streamsvcseriesfolded

      - alert: StreamSvcPushFailing
        expr: sum by (sink) (increase(stream_svc_push_failures_total{job="stream-svc"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Metrics are not reaching {{ $labels.sink }}.
          runbook: docs/guides/alerts.md#streamsvcpushfailing

      - alert: StreamSvcForwarderStalled
        expr: |
          count by (instance) (
            up{job="stream-svc-forward"} == 0
            or stream_svc_forward_source_up{job="stream-svc-forward"} == 0
            or time() - stream_svc_forward_last_round_timestamp_seconds{job="stream-svc-forward"} > 300
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ with $labels.instance }}The forwarder at {{ . }}{{ else }}A forwarder{{ end }} is down, or cannot reach its source or Kafka."
          runbook: docs/guides/alerts.md#streamsvcforwarderstalled

      - alert: StreamSvcForwarderGap
        expr: |
          sum by (source) (
            (stream_svc_forward_source_gaps_total{job="stream-svc-forward"}
              unless last_over_time(stream_svc_forward_source_gaps_total{job="stream-svc-forward"}[1h] offset 1h))
            or increase(stream_svc_forward_source_gaps_total{job="stream-svc-forward"}[1h])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} may have dropped records before they were forwarded."
          runbook: docs/guides/alerts.md#streamsvcforwardergap

  - name: stream-svc-jobs
    rules:
      - alert: StreamSvcSchedulerStalled
        # A full cluster starts nothing either, so there must be room: a job ended, or none runs.
        expr: |
          (
            sum by (cluster) (stream_svc_jobs{job="stream-svc", state="queued"}) > 0
            unless on (cluster) (
              increase(stream_svc_events_total{job="stream-svc", event=~"leased|starting|running"}[30m]) > 0
              or (
                stream_svc_events_total{job="stream-svc", event=~"leased|starting|running"}
                unless stream_svc_events_total{job="stream-svc"} offset 30m
              )
            )
          )
          unless on (cluster) (
            stream_svc_jobs{job="stream-svc", state="running"} > 0
            unless on (cluster) increase(stream_svc_jobs_finished_total{job="stream-svc"}[30m]) > 0
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} has room and {{ $value }} queued jobs, but starts none."
          runbook: docs/guides/alerts.md#streamsvcschedulerstalled

      - alert: StreamSvcStarvation
        expr: max by (cluster, queue) (stream_svc_oldest_queued_job_age_seconds{job="stream-svc"}) > 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A job in {{ $labels.cluster }}/{{ $labels.queue }} has been queued for {{ $value | humanizeDuration }}.
          runbook: docs/guides/alerts.md#streamsvcstarvation

      - alert: StreamSvcFailureSurge
        # A queue's first failures make a new series, and an array may fail between two scrapes.
        expr: |
          (
            sum by (cluster, queue) (
              (stream_svc_jobs_finished_total{job="stream-svc", state="failed"}
                unless last_over_time(stream_svc_jobs_finished_total{job="stream-svc"}[1h] offset 30m))
              or increase(stream_svc_jobs_finished_total{job="stream-svc", state="failed"}[30m])
            ) >= 20
          )
          / sum by (cluster, queue) (
            (stream_svc_jobs_finished_total{job="stream-svc"}
              unless last_over_time(stream_svc_jobs_finished_total{job="stream-svc"}[1h] offset 30m))
            or increase(stream_svc_jobs_finished_total{job="stream-svc"}[30m])
          )
          > 0.3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the jobs that end in {{ $labels.cluster }}/{{ $labels.queue }} fail."
          runbook: docs/guides/alerts.md#streamsvcfailuresurge

      - alert: StreamSvcWaste
        expr: |
          (
            sum by (cluster, resource) (
              (stream_svc_resource_seconds_total{job="stream-svc", resource=~"cpu|gpu", outcome=~"failed|preempted|requeued|held"}
                unless last_over_time(stream_svc_resource_seconds_total{job="stream-svc"}[1h] offset 6h))
              or increase(stream_svc_resource_seconds_total{job="stream-svc", resource=~"cpu|gpu", outcome=~"failed|preempted|requeued|held"}[6h])
            ) >= 100 * 3600
          )
          / sum by (cluster, resource) (
            (stream_svc_resource_seconds_total{job="stream-svc"}
              unless last_over_time(stream_svc_resource_seconds_total{job="stream-svc"}[1h] offset 6h))
            or increase(stream_svc_resource_seconds_total{job="stream-svc"}[6h])
          )
          > 0.3
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the {{ $labels.resource }} time of {{ $labels.cluster }} went to runs that failed or were interrupted."
          runbook: docs/guides/alerts.md#streamsvcwaste

      - alert: StreamSvcJobSetWillMissDeadline
        # A set in which nothing has ended has no projection, but its deadline can still pass.
        expr: |
          max by (cluster, job_set) (
            (
              stream_svc_job_set_projected_end_timestamp_seconds{job="stream-svc"}
              - stream_svc_job_set_deadline_timestamp_seconds{job="stream-svc"} > 0
              or time() - stream_svc_job_set_deadline_timestamp_seconds{job="stream-svc"} > 0
            )
            and stream_svc_job_set_progress_ratio{job="stream-svc"} < 1
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The job set {{ $labels.cluster }}/{{ $labels.job_set }} is set to end {{ $value | humanizeDuration }} late.
          runbook: docs/guides/alerts.md#streamsvcjobsetwillmissdeadline
