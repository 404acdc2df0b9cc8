-- Kubernetes Pods and batch Jobs: as objects, as lists, or as the events of a watch.
WITH documents AS (
    SELECT coalesce(value->'object', value) AS document, (value->>'type') = 'DELETED' AS is_deleted
), objects AS (
    SELECT is_deleted, document->>'kind' AS outer_kind,
           unnest(if((document->>'kind') LIKE '%List', document->'$.items[*]', [document])) AS o
    FROM documents WHERE (value->>'type') IS DISTINCT FROM 'BOOKMARK'
), parts AS (
    SELECT is_deleted, o->'metadata' AS meta, o->'spec' AS spec, o->'status' AS status,
           -- The items of a PodList name no kind, and nor do those that a client's cache gives out.
           coalesce(o->>'kind', nullif(replace(outer_kind, 'List', ''), ''),
                    if((o->'$.spec.containers') IS NOT NULL, 'Pod', NULL),
                    if((o->'$.spec.backoffLimit') IS NOT NULL, 'Job', NULL)) AS resource,
           coalesce(o->'$.spec.template.spec', o->'spec') AS pod,
           [c FOR c IN json_extract(o, '$.status.conditions[*]') IF (c->>'status') = 'True'] AS conditions,
           (o->'$.status.containerStatuses[*].state.terminated')
               || (o->'$.status.initContainerStatuses[*].state.terminated') AS exits,
           [r FOR r IN json_extract(o, '$.metadata.ownerReferences[*]') IF (r->>'kind') = 'Job'][1] AS its_job
    FROM objects
), containers AS (
    -- For each container, the resources in this order. A missing request defaults to the limit.
    SELECT *, ['cpu', 'memory', 'ephemeral-storage', 'nvidia.com/gpu', 'amd.com/gpu'] AS names,
           [{
               lasts: n <= len(pod->'$.containers[*]') OR (c->>'restartPolicy') = 'Always',
               is_init: n > len(pod->'$.containers[*]'),
               asks: [quantity(coalesce(c->'$.resources.requests'->>r, c->'$.resources.limits'->>r))
                      FOR r IN names]
           } FOR c, n IN (pod->'$.containers[*]') || (pod->'$.initContainers[*]')] AS members
    FROM parts WHERE resource IN ('Pod', 'Job')
), facts AS (
    -- As the scheduler does: the Pod's own request, or else the greater of all that last and of each
    -- init container beside the sidecars before it. The runtime's overhead comes on top.
    SELECT *,
           [list_sum([quantity(pod->'overhead'->>r), coalesce(
               quantity(pod->'$.resources.requests'->>r),
               list_max(
                   [list_sum([m.asks[i] FOR m IN members IF m.lasts])]
                   || [list_sum([m.asks[i]] || [s.asks[i] FOR s IN members[:n - 1] IF s.is_init AND s.lasts])
                       FOR m, n IN members]))])
            FOR r, i IN names] AS requests,
           if(resource = 'Job',
              least(coalesce((spec->>'parallelism')::INT, 1), (spec->>'completions')::INT), 1) AS pods,
           [c->>'type' FOR c IN conditions] AS holds,
           as_time(meta->>'creationTimestamp') AS created,
           as_time(status->>'startTime') AS started,
           as_time(meta->>'deletionTimestamp')
               - to_seconds(coalesce((meta->>'deletionGracePeriodSeconds')::INT, 0)) AS deleted,
           coalesce(as_time(status->>'completionTime'),
                    list_max([as_time(e->>'finishedAt') FOR e IN exits]),
                    [as_time(c->>'lastTransitionTime') FOR c IN conditions IF (c->>'type') = 'Failed'][1]
           ) AS finished,
           list_max([as_time(t) FOR t IN json_extract_string(status, '$.conditions[*].lastTransitionTime')])
               AS transitioned,
           list_max([(e->>'exitCode')::INT FOR e IN exits]) AS worst_exit,
           [status->>'reason'] || [x->>'reason' FOR x IN exits || conditions] AS reasons
    FROM containers
), states AS (
    -- An object does not say when it was seen, only when it last changed.
    SELECT *, greatest(created, started, finished, transitioned) AS changed,
           CASE WHEN (status->>'phase') = 'Succeeded' OR 'Complete' IN holds THEN 'succeeded'
                WHEN (status->>'phase') = 'Failed' OR 'Failed' IN holds THEN
                    if(deleted <= coalesce(finished, changed) AND 'DisruptionTarget' NOT IN holds,
                       'cancelled', 'failed')
                WHEN is_deleted THEN 'cancelled'
                WHEN (spec->>'suspend') = 'true' OR len(spec->'$.schedulingGates[*]') > 0 THEN 'held'
                WHEN started IS NOT NULL AND (status->>'phase') IS DISTINCT FROM 'Pending' THEN 'running'
                WHEN (spec->>'nodeName') IS NOT NULL THEN 'leased'
                ELSE 'queued' END AS seen_as,
           -- A Pod that was deleted while it was pending never ran.
           if((status->>'phase') = 'Pending' OR seen_as = 'held', NULL, started) AS ran_from,
           CASE WHEN (status->>'phase') IN ('Succeeded', 'Failed') OR holds && ['Complete', 'Failed']
                    THEN coalesce(finished, changed)
                WHEN is_deleted THEN coalesce(deleted, timestamp, if(ran_from IS NULL, changed,
                    error('it was deleted while it ran, and nothing says when')))
           END AS ended,
           CASE WHEN seen_as = 'leased'
                    THEN [as_time(c->>'lastTransitionTime') FOR c IN conditions
                          IF (c->>'type') = 'PodScheduled'][1]
           END AS scheduled
    FROM facts
), described AS (
    SELECT *, coalesce(meta->>'namespace', 'default') AS namespace,
           namespace || '/' || (meta->>'name') AS path, coalesce(meta->>'uid', path) AS id
    FROM states
), rows AS (
    -- The state.
    SELECT id, coalesce(ended, scheduled, changed) AS time, seen_as AS state, ran_from, ended,
           if(resource = 'Pod', requests, NULL) AS sizes, described AS object
    FROM described WHERE resource = 'Pod' OR seen_as != 'queued'
    UNION ALL BY NAME
    -- A Job's size is given once, at its creation, so that its Pods can take its place.
    SELECT id, created AS time, 'queued' AS state, [pods * r FOR r IN requests] AS sizes,
           described AS object
    FROM described WHERE resource = 'Job'
    UNION ALL BY NAME
    -- They do so by setting that size to 0, and then no hour is counted twice.
    SELECT its_job->>'uid' AS id, coalesce(started, created) + INTERVAL 1 MILLISECOND AS time,
           'usage' AS event, [0, 0, 0, 0, 0] AS sizes
    FROM described WHERE resource = 'Pod' AND its_job IS NOT NULL
)
SELECT time, id AS job_id, event, state,
       object.created AS submitted_at, ran_from AS started_at, ended AS ended_at,
       object.meta->>'name' AS name, object.namespace AS account,
       coalesce(object.meta->>'$.labels."kueue.x-k8s.io/queue-name"', object.namespace) AS queue,
       object.namespace || '/' || (object.its_job->>'name') AS job_set,
       object.pod->>'priorityClassName' AS priority_class,
       (object.spec->>'activeDeadlineSeconds')::DOUBLE AS time_limit_seconds,
       sizes[1] AS cpu, ceil(sizes[2]) AS memory_bytes, ceil(sizes[3]) AS ephemeral_storage_bytes,
       list_sum(sizes[4:5]) AS gpu, object.spec->>'nodeName' AS node,
       CASE WHEN state = 'succeeded' THEN 0 WHEN ended IS NOT NULL THEN object.worst_exit END AS exit_code,
       CASE WHEN state = 'cancelled' THEN 'cancelled'
            WHEN state IS DISTINCT FROM 'failed' THEN NULL
            WHEN 'OOMKilled' IN object.reasons THEN 'oom'
            WHEN 'DeadlineExceeded' IN object.reasons THEN 'timeout'
            WHEN 'Evicted' IN object.reasons OR 'DisruptionTarget' IN object.holds THEN 'preempted'
            ELSE 'error' END AS reason,
       object.path AS display_id, object.resource AS resource,
       coalesce((object.status->>'failed')::INT,
                list_sum((object.status->>'$.containerStatuses[*].restartCount')::INT[])::INT) AS retries
FROM rows
