"""Rules for events that tell again, in other words, what other events of their job tell.

Two exports of one scheduler can each describe a job in full, and differ. Both are stored as they
were sent. A rule decides which events the engine is then given, and in what form.
"""

from collections.abc import Callable

import pyarrow as pa

from stream_svc.adapters.lsf.builder import EXITED
from stream_svc.adapters.pbs.builder import DELETION
from stream_svc.adapters.tacc_stats.job_matching import SAMPLE_ID, are_strays
from stream_svc.corrections.retellings import (
    accounting,
    armada,
    celery,
    gridengine,
    htcondor,
    slurm,
    tacc_stats,
)
from stream_svc.corrections.retellings.job_by_job import rule_of

Rule = Callable[[pa.RecordBatch], pa.RecordBatch]
"""Takes all the events of some jobs, as sent, grouped by job and in the order in which they apply.

They have the event's fields, the source columns, `job_key` and `row`. `source_format` is null for
those from Kafka or from an earlier release. A rule returns the events to apply, in that schema:

- One that it leaves out keeps its row in `events`, marked late.
- It may change any field but the ids, and the order at equal times. The stored row stays as sent.
- It may add one, with a null `row`, which is not stored.

Every time that it gives must be on the date of one of the job's events. `erase --anonymise`
removes owners, names and labels, so hours should not depend on those. Every import of its format
passes through it, so it must find the few jobs that concern it by columns, and return the very
batch that it was given if there are none.
"""

_OF_HTCONDOR = ("htcondor-ads", "htcondor-log")
RULES: dict[str, Rule] = {
    "slurm-sacct": slurm.retell,
    "slurm-jobcomp": slurm.retell,
    "armada": rule_of(armada.retell, "armada"),
    "celery": rule_of(celery.retell, "celery"),
    "gridengine": rule_of(gridengine.retell, "gridengine"),
    "lsf": rule_of(accounting.retell_lsf, "lsf"),
    "pbs": rule_of(accounting.retell_pbs, "pbs"),
    "tacc-stats": rule_of(tacc_stats.retell, also=are_strays),
    **dict.fromkeys(_OF_HTCONDOR, rule_of(htcondor.retell, *_OF_HTCONDOR, feeds=False)),
}
"""By format. Each is given only the jobs that have an event of that format."""

MARKS = {"lsf": EXITED, "pbs": DELETION, "tacc-stats": SAMPLE_ID}
"""Kafka does not carry the format. There, an `event_id` that starts so stands for it."""
