"""Makes jobs of the lines that share an id."""

from collections.abc import Iterator
from itertools import pairwise

import msgspec

from stream_svc.adapters.gridengine.meaning import GOES_ON, NEVER_STARTED, description, outcome
from stream_svc.adapters.gridengine.records import Record
from stream_svc.codecs.lenient import Event
from stream_svc.model.event import MICROS_PER_SECOND

# A rerun's submission_time is the old one, or the moment at which the job was sent back.
_SENT_BACK_WITHIN = 3600 * MICROS_PER_SECOND
_CLOCKS_DIFFER_BY = 60 * MICROS_PER_SECOND


class Attempt(msgspec.Struct, array_like=True, gc=False):
    """As much of a line as the meaning of its job's other lines depends on."""

    at: int
    """Its latest time."""
    started: int
    submitted: int
    failed: int
    owner: str | None
    undated_runs: int = 0
    """Runs just before it whose lines have no times."""
    ended_the_job: bool = False
    """Once said, it stays so, even if a later line shows that the job went on."""

    @classmethod
    def of(cls, record: Record) -> "Attempt":
        at = record.ended or record.started or record.submitted
        return cls(at, record.started, record.submitted, record.failed, record.owner)

    @property
    def key(self) -> tuple[int, int, bool, int]:
        return self.at, self.started, not self.failed, self.failed

    def is_of_the_job_of(self, earlier: "Attempt") -> bool:
        if self.owner != earlier.owner or not earlier.failed:
            return False
        return self.submitted <= earlier.at + _SENT_BACK_WITHIN * (earlier.failed in GOES_ON)


class Part(msgspec.Struct, array_like=True, frozen=True, order=True, gc=False):
    """A task of a tightly integrated parallel job, which has a line of its own."""

    started: int
    name: str
    host: str
    cpu_seconds: float

    def is_of(self, attempt: Attempt) -> bool:
        return attempt.started - _CLOCKS_DIFFER_BY <= self.started <= attempt.at


def neighbours(attempts: list[Attempt]) -> Iterator[tuple[Attempt | None, Attempt, Attempt | None]]:
    for (before, this), (_, after) in pairwise(pairwise([None, *attempts, None])):
        if this:
            yield before, this, after


def events_of(
    record: Record, before: Attempt | None, this: Attempt, after: Attempt | None, parts: list[Part]
) -> Iterator[Event]:
    """Without `cluster` and `job_id`. Sets `this.ended_the_job`."""
    has_run = bool(record.started and record.ended) and record.failed not in NEVER_STARTED
    began = record.started if has_run else this.at
    follows = before is not None and this.is_of_the_job_of(before)
    # A later job of the same id must sort after the ending before it.
    floor = 0 if before is None else before.at + (before.ended_the_job or not follows)
    floor = floor if floor <= this.at else 0
    began = max(began, floor)
    queued_at = max(min(record.submitted or began, began), floor)

    if before and not follows and not before.ended_the_job:
        # It was waiting to run again, and Grid Engine writes no line for deleting such a job.
        yield {"time": before.at, "event": "cancelled", "reason": "inferred"}
    carried = description(record)
    if record.submitted and not (before and follows and not before.ended_the_job):
        yield carried | {"time": queued_at, "event": "submitted"}
        carried = {}
    undated = this.undated_runs + (record.failed in GOES_ON and not has_run)
    for index in range(undated):
        # `leased` and not `running`, so that the run counts and its length stays unknown.
        inferred = {"time": queued_at, "reason": "inferred", "event_id": f"undated-{index}"}
        yield carried | inferred | {"event": "leased"}
        yield inferred | {"event": "requeued"}

    usage: Event = {}
    if has_run:
        hosts = list(filter(None, dict.fromkeys([record.host, *(part.host for part in parts)])))
        count = len(hosts) if parts or not record.granted_pe or record.slots == 1 else None
        where = {"node": record.host, "hosts": hosts, "num_nodes": count or None}
        # Two runs of one job can start within a second.
        again = {"event_id": f"after-{before.at}"} if before and before.started == began else {}
        yield carried | where | again | {"time": began, "event": "running"}
        carried = {}
        usage["cpu_seconds_used"] = record.cpu_seconds + sum(part.cpu_seconds for part in parts)
        usage["memory_used_bytes"] = record.peak_bytes or None

    event, reason, exit_code = outcome(record)
    is_followed = after is not None and after.is_of_the_job_of(this)
    this.ended_the_job |= not is_followed and (record.failed not in GOES_ON or record.is_deleted)
    if not this.ended_the_job:
        event = "requeued"
    if this.ended_the_job or has_run or not undated:
        ending = {"time": this.at, "event": event, "reason": reason, "exit_code": exit_code}
        yield carried | usage | ending
