"""Slurm: `sacct`, the job completion plugins, and the queue and nodes.

Every format becomes rows of text under sacct's column names, and those become `records`, one for
each run of a job. They wait in the `backlog` until a flush, because what a record means depends on
the others of its id.
"""

from stream_svc.adapters.slurm.adapter import Slurm

__all__ = ["Slurm"]
