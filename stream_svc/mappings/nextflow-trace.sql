-- Nextflow's trace file, plain or raw. Each attempt at a task is a job. A plain file's times are
-- local, so give --timezone. Add cpus to trace.fields: without it there are no CPU hours.
WITH cells AS (
    SELECT map_from_entries([(k, nullif(value->>k, '-')) FOR k IN json_keys(value)]) AS c
), parsed AS (
    SELECT c, as_time(c['submit']) AS submitted, as_time(c['start']) AS start,
           as_time(c['complete']) AS complete,
           -- A raw file has durations in milliseconds.
           [coalesce(try_cast(d AS DOUBLE) / 1000, duration_seconds(d))
            FOR d IN [c['realtime'], c['duration'], c['time']]] AS seconds
    FROM cells
), tasks AS (
    SELECT *, seconds[1] AS realtime, coalesce(complete, submitted + to_seconds(seconds[2])) AS completed,
           -- Durations are rounded, so the difference can fall before the submission.
           coalesce(start, if(realtime IS NULL, NULL, greatest(completed - to_seconds(realtime), submitted)))
               AS started,
           -- Nextflow notices an end only when it polls. Its own CPU hours go by realtime.
           coalesce(started + to_seconds(realtime), completed) AS ended
    FROM parsed
)
SELECT coalesce(ended, started, submitted) AS time,
       coalesce(c['hash'], c['native_id'], c['task_id']) AS job_id,
       CASE c['status'] WHEN 'COMPLETED' THEN 'succeeded' WHEN 'ABORTED' THEN 'cancelled'
                        WHEN 'NEW' THEN 'queued' WHEN 'SUBMITTED' THEN 'queued'
                        ELSE lower(c['status']) END AS state,
       submitted AS submitted_at,
       -- An aborted task has no end, so how long it ran is unknown.
       if(ended IS NULL AND state != 'running', NULL, started) AS started_at,
       c['name'] AS name, coalesce(c['process'], split_part(c['name'], ' (', 1)) AS job_set,
       c['queue'] AS queue, c['hostname'] AS node, c['cpus'] AS cpu,
       size_bytes(c['memory'], kilo := 1024) AS memory_bytes,
       size_bytes(c['disk'], kilo := 1024) AS ephemeral_storage_bytes,
       seconds[3] AS time_limit_seconds, c['exit'] AS exit_code,
       CASE state WHEN 'failed' THEN 'error' WHEN 'cancelled' THEN 'cancelled' END AS reason,
       rtrim(c['%cpu'], '%')::DOUBLE / 100 * realtime AS cpu_seconds_used,
       size_bytes(c['peak_rss'], kilo := 1024) AS memory_used_bytes,
       c['native_id'] AS native_id, c['attempt'] AS attempt
FROM tasks
-- A cached task ran in an earlier run, and is in that run's trace. One that was aborted before it was
-- submitted has no time at all.
WHERE c['status'] IS DISTINCT FROM 'CACHED'
  AND NOT (c['status'] IS NOT DISTINCT FROM 'ABORTED' AND coalesce(ended, submitted) IS NULL)
