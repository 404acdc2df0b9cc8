-- AWS Batch: EventBridge's "Batch Job State Change" events, or the output of describe-jobs.
WITH details AS (
    SELECT value->>'time' AS sent_at, value->>'account' AS aws_account,
           unnest(if(json_exists(value, 'jobs'), value->'$.jobs[*]', [coalesce(value->'detail', value)])) AS d
    WHERE coalesce(value->>'detail-type', 'Batch Job State Change') = 'Batch Job State Change'
), jobs AS (
    SELECT *, d->>'status' AS status, status IN ('SUCCEEDED', 'FAILED') AS has_ended,
           d->'$.attempts[*]' AS attempts, (d->>'$.nodeProperties.numNodes')::INT AS nodes,
           -- A multi-node job has a container for each range of nodes, such as 0:3, 4: or 5.
           [{container: r->'container', ends: string_split(r->>'targetNodes', ':')}
            FOR r IN json_extract(d, '$.nodeProperties.nodeRangeProperties[*]')] AS ranges,
           if(nodes IS NULL,
              [d->'container'] || (d->'$.ecsProperties.taskProperties[*].containers[*]')
                  || (d->'$.eksProperties.podProperties.containers[*]'),
              [[r.container FOR r IN ranges
                IF n >= coalesce(try_cast(r.ends[1] AS INT), 0)
                   AND n <= coalesce(try_cast(r.ends[-1] AS INT), n)][-1]
               FOR n IN range(nodes)]) AS containers,
           -- On ECS a size is in a list, or in an older field. On EKS it is as in Kubernetes.
           [list_sum([coalesce(
               [(r->>'value')::DOUBLE * size.unit FOR r IN json_extract(c, '$.resourceRequirements[*]')
                IF (r->>'type') = size.type][1],
               (c->>size.older)::DOUBLE * size.unit,
               quantity(coalesce(c->'$.resources.requests'->>size.eks, c->'$.resources.limits'->>size.eks)))
            FOR c IN containers])
            FOR size IN [{type: 'VCPU', older: 'vcpus', eks: 'cpu', unit: 1},
                         {type: 'MEMORY', older: 'memory', eks: 'memory', unit: 1048576},
                         {type: 'GPU', older: 'gpus', eks: 'nvidia.com/gpu', unit: 1}]] AS sizes
    FROM details
    -- An array's parent only sums up its children, and a node is part of its multi-node job.
    WHERE ((d->>'$.arrayProperties.size') IS NULL OR (d->>'$.arrayProperties.index') IS NOT NULL)
      AND (d->>'$.nodeDetails.nodeIndex') IS NULL
), rows AS (
    -- Each attempt that was retried is a run, after which the job was queued again.
    SELECT *, 'queued' AS state, unnest(if(has_ended, attempts[:-2], attempts)) AS attempt, true AS is_past
    FROM jobs
    UNION ALL
    SELECT *, CASE WHEN status IN ('SUBMITTED', 'PENDING', 'RUNNABLE') THEN 'queued'
                   WHEN status = 'FAILED' AND 'true' IN (d->>'isCancelled', d->>'isTerminated')
                       THEN 'cancelled'
                   ELSE lower(status) END,
           CASE WHEN has_ended THEN coalesce(attempts[-1], d) WHEN status = 'RUNNING' THEN d END, false
    FROM jobs
)
SELECT if(is_past, as_time(attempt->>'stoppedAt'),
          -- An event's own time is cut to the second.
          list_max([as_time(sent_at), as_time(d->>'createdAt'), as_time(d->>'startedAt'),
                    as_time(d->>'stoppedAt'), as_time(attempts[-1]->>'stoppedAt')])) AS time,
       d->>'jobId' AS job_id, state, as_time(d->>'createdAt') AS submitted_at,
       as_time(attempt->>'startedAt') AS started_at, as_time(attempt->>'stoppedAt') AS ended_at,
       d->>'jobName' AS name, split_part(d->>'jobQueue', '/', -1) AS queue,
       coalesce(aws_account, nullif(split_part(d->>'jobArn', ':', 5), '')) AS account,
       d->>'shareIdentifier' AS owner,
       if((d->>'$.arrayProperties.index') IS NULL, NULL, split_part(d->>'jobId', ':', 1)) AS job_set,
       sizes[1] AS cpu, ceil(sizes[2]) AS memory_bytes, sizes[3] AS gpu, nodes AS num_nodes,
       (d->>'$.timeout.attemptDurationSeconds')::DOUBLE AS time_limit_seconds,
       (attempt->>'$.container.exitCode')::INT AS exit_code,
       CASE WHEN state = 'cancelled' THEN 'cancelled'
            WHEN state != 'failed' AND NOT is_past THEN NULL
            WHEN (attempt->>'$.container.reason') LIKE 'OutOfMemory%' THEN 'oom'
            WHEN (attempt->>'statusReason') LIKE 'Host EC2%' THEN 'node_failure'
            WHEN (attempt->>'statusReason') LIKE '%exceeded timeout%' THEN 'timeout'
            ELSE 'error' END AS reason,
       split_part(d->>'jobDefinition', '/', -1) AS job_definition
FROM rows
WHERE NOT is_past OR (attempt->>'stoppedAt') IS NOT NULL
