-- CloudEvents about jobs, with types such as com.example.job.started. Copy this file, and put in your
-- own types and the fields of your data.
WITH envelopes AS (
    -- In binary mode the attributes are Kafka headers, and the value is the data.
    SELECT unnest(CASE
        WHEN headers['ce_type'] IS NOT NULL THEN [json_object(
            'type', headers['ce_type'], 'time', headers['ce_time'], 'source', headers['ce_source'],
            'subject', headers['ce_subject'], 'data', value)]
        WHEN json_type(value) = 'ARRAY' THEN value->'$[*]'
        ELSE [value] END) AS envelope
), events AS (
    SELECT envelope, coalesce(decode(from_base64(envelope->>'data_base64'))::JSON, envelope->'data') AS data,
           split_part(regexp_replace(lower(envelope->>'type'), '\.v\d+$', ''), '.', -1) AS word,
           CASE WHEN word IN ('created', 'submitted', 'queued', 'requeued') THEN 'queued'
                WHEN word IN ('started', 'running', 'resumed') THEN 'running'
                WHEN word IN ('succeeded', 'completed', 'finished') THEN 'succeeded'
                WHEN word IN ('cancelled', 'canceled', 'aborted') THEN 'cancelled'
                WHEN word IN ('held', 'suspended', 'failed') THEN word END AS state
    FROM envelopes
)
SELECT coalesce(envelope->>'time', epoch_us(timestamp)::VARCHAR) AS time,
       coalesce(data->>'job_id', envelope->>'subject') AS job_id, state,
       data->>'name' AS name, data->>'queue' AS queue, data->>'owner' AS owner, data->>'account' AS account,
       data->>'cpu' AS cpu, data->>'gpu' AS gpu, data->>'memory_bytes' AS memory_bytes,
       data->>'node' AS node, data->>'exit_code' AS exit_code, envelope->>'source' AS event_source
FROM events
WHERE state IS NOT NULL
