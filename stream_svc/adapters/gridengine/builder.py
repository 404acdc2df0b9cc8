"""Builds the events of one accounting line, given the lines before and after it of that job id."""

from collections.abc import Iterator

from stream_svc.adapters.gridengine.fields import GOES_ON, NEVER_STARTED, carried_fields, outcome
from stream_svc.adapters.gridengine.records import Record
from stream_svc.adapters.gridengine.state import Attempt, ParallelTask
from stream_svc.codecs.lenient import Event


def build_events(
    record: Record,
    before: Attempt | None,
    this: Attempt,
    after: Attempt | None,
    tasks: list[ParallelTask],
) -> Iterator[Event]:
    """The events lack `cluster` and `job_id`. This also sets `this.ended_the_job`."""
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
    carried = carried_fields(record)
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
        hosts = list(filter(None, dict.fromkeys([record.host, *(task.host for task in tasks)])))
        count = len(hosts) if tasks or not record.granted_pe or record.slots == 1 else None
        where = {"node": record.host, "hosts": hosts, "num_nodes": count or None}
        # Two runs of one job can start within a second.
        again = {"event_id": f"after-{before.at}"} if before and before.started == began else {}
        yield carried | where | again | {"time": began, "event": "running"}
        carried = {}
        usage["cpu_seconds_used"] = record.cpu_seconds + sum(task.cpu_seconds for task in tasks)
        usage["memory_used_bytes"] = record.peak_bytes or None

    event, reason, exit_code = outcome(record)
    is_followed = after is not None and after.is_of_the_job_of(this)
    this.ended_the_job |= not is_followed and (record.failed not in GOES_ON or record.is_deleted)
    if not this.ended_the_job:
        event = "requeued"
    if this.ended_the_job or has_run or not undated:
        ending = {"time": this.at, "event": event, "reason": reason, "exit_code": exit_code}
        yield carried | usage | ending
