-- OpenLineage run events. Each run is a job. The standard has no field for cores: where your runs
-- have a facet for them, add a column such as  value->>'$.run.facets.resources.cpu' AS cpu.
SELECT value->>'eventTime' AS time,
       value->>'$.run.runId' AS job_id,
       CASE value->>'eventType' WHEN 'START' THEN 'running' WHEN 'RUNNING' THEN 'running'
                                WHEN 'COMPLETE' THEN 'succeeded' WHEN 'FAIL' THEN 'failed'
                                WHEN 'ABORT' THEN 'cancelled' ELSE value->>'eventType' END AS state,
       CASE state WHEN 'failed' THEN 'error' WHEN 'cancelled' THEN 'cancelled' END AS reason,
       value->>'$.job.name' AS name,
       value->>'$.job.namespace' AS queue,
       value->>'$.run.facets.parent.run.runId' AS job_set,
       value->>'$.job.facets.ownership.owners[0].name' AS owner,
       value->>'$.job.facets.jobType.integration' AS integration
-- OTHER only adds metadata, and the events of datasets and of job definitions have no type.
WHERE (value->>'eventType') != 'OTHER'
