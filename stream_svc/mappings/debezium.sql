-- Debezium's changes to a table of jobs. Copy this file, and put in your own columns and statuses.
WITH changes AS (
    -- The JSON converter wraps each change in `payload` unless its schemas are turned off.
    SELECT if(json_exists(value, 'schema'), value->'payload', value) AS change
), rows AS (
    SELECT change, (change->>'op') = 'd' AS is_deleted,
           change->if(is_deleted, 'before', 'after') AS row,
           lower(coalesce(row->>'status', row->>'state')) AS status,
           CASE WHEN status IN ('new', 'created', 'submitted', 'pending', 'waiting') THEN 'queued'
                WHEN status IN ('started', 'active') THEN 'running'
                WHEN status IN ('done', 'completed', 'finished', 'success') THEN 'succeeded'
                WHEN status IN ('error', 'failure') THEN 'failed'
                WHEN status IN ('canceled', 'aborted', 'killed') THEN 'cancelled'
                ELSE status END AS seen_as
    FROM changes
    -- Created, updated, read in a snapshot, deleted. Tombstones and heartbeats have no `op`.
    WHERE (change->>'op') IN ('c', 'u', 'r', 'd')
)
SELECT coalesce(nullif(change->>'$.source.ts_ms', '0'), change->>'ts_ms') AS time,
       coalesce(row->>'job_id', row->>'id') AS job_id,
       if(is_deleted, 'cancelled', seen_as) AS state,
       coalesce(row->>'submitted_at', row->>'created_at') AS submitted_at,
       row->>'started_at' AS started_at,
       coalesce(row->>'ended_at', row->>'finished_at') AS ended_at,
       row->>'name' AS name, row->>'queue' AS queue, row->>'owner' AS owner, row->>'account' AS account,
       coalesce(row->>'cpu', row->>'cpus') AS cpu, coalesce(row->>'gpu', row->>'gpus') AS gpu,
       row->>'memory_bytes' AS memory_bytes, row->>'exit_code' AS exit_code
FROM rows
-- Deleting an open job cancels it. Deleting any other row only tidies the table.
WHERE NOT is_deleted OR seen_as IN ('queued', 'held', 'leased', 'starting', 'running', 'suspended')
