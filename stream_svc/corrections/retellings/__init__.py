"""Rules for events that tell again, in other words, what other events of their job tell.

Two exports of one scheduler can each describe a job in full, and differ. Both are stored as they
were sent. A rule decides which events the engine is then given, and in what form.
"""

from collections.abc import Callable

import pyarrow as pa

from stream_svc.corrections.retellings import slurm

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

RULES: dict[str, Rule] = {
    "slurm-sacct": slurm.retell,
    "slurm-jobcomp": slurm.retell,
}
"""By format. Each is given only the jobs that have an event of that format."""
