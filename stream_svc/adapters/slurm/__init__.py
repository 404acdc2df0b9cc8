"""Slurm: `sacct`, the job completion plugins, and the queue and nodes.

Every format becomes rows of text under sacct's column names (`text_columns`), and those become
`records`, one for each run of a job. They wait in the `record_buffer` until a flush, because what a
record means depends on the others of its job id. The `merger` then turns them into events.
"""
