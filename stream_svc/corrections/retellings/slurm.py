"""Makes of Slurm's exports, imported one by one, what its adapter makes of them all at once."""

from collections.abc import Iterator
from itertools import groupby, pairwise, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.adapters.slurm.records import OF_THE_ALLOCATION
from stream_svc.adapters.slurm.reruns import (
    INFERRED,
    SAME_MOMENT,
    is_rerun,
    may_have_run_for,
    same_owner,
)
from stream_svc.columnar.arrays import Ints, as_ints, is_set, only, take, with_column
from stream_svc.columnar.segments import changes
from stream_svc.corrections.retellings.slurm_records import Record, Records, Told
from stream_svc.model.event import MICROS_PER_SECOND

FORMATS = ("slurm-sacct", "slurm-jobcomp")
WITH_USAGE = "with usage"
"""How the `event_id` starts of a run's end that was already stored without some of its DETAILS."""
WITH_LIMIT = "with limit"
"""And that of a running job's start that was already stored with a shorter time limit."""
DETAILS = (
    "cpu_seconds_used",
    "memory_used_bytes",
    "queue",
    "account",
    "priority_class",
    "gpu",
    "gpu_type",
    "billing_units",
)
"""What one export of a run may lack and another have, and a bill may depend on."""
_OF_ONE_RECORD = pa.array(["submitted", "running", "suspended", "succeeded", "failed", "cancelled"])
_AS_SENT = Told._fields[2:-1]


def retell(events: pa.RecordBatch) -> pa.RecordBatch:
    job = np.cumsum(changes(events["job_key"].to_numpy()), dtype=np.int64)
    if not len(rows := _of_several_records(events, job)):
        return events
    some = events.select([*_AS_SENT, "time", "labels"]).take(rows)
    seconds = as_ints(some["time"]) // MICROS_PER_SECOND
    columns = (some[name].to_pylist() for name in _AS_SENT)
    told = list(map(Told, rows.tolist(), seconds.tolist(), *columns, is_set(some["labels"])))
    stories = [Records(own) for _, own in groupby(told, lambda one: job[one.at])]
    kept = [one for story in stories for one in _retold(story)]
    if kept == told:
        return events

    retold = _with_all_details(events, stories).take([one.at for one in kept])
    for name in ("event", "reason"):
        retold = with_column(retold, name, pa.array([getattr(t, name) for t in kept], pa.string()))
    # A later record's submission must not give its size to the run that it ends.
    keeps_size = np.array([(one.event, one.reason) != ("requeued", INFERRED) for one in kept])
    for name in OF_THE_ALLOCATION:
        sizes = take(retold[name], only(keeps_size, np.arange(len(kept))))
        retold = with_column(retold, name, sizes)
    others = np.delete(np.arange(len(events)), rows)
    order = np.argsort(job[np.append(others, [one.at for one in kept]).astype(int)], kind="stable")
    return pa.concat_batches([events.take(others), retold]).take(order)


def _with_all_details(events: pa.RecordBatch, stories: list[Records]) -> pa.RecordBatch:
    """A record's end takes what it lacks from the best other telling that has it."""
    tellings = [
        [end.at for end in sorted(record.ends, key=_most_exact)]
        for story in stories
        for record in story.records
        if len(record.ends) > 1
    ]
    for name in DETAILS if tellings else ():
        has_it, source = is_set(events[name]).tolist(), np.arange(len(events))
        for ends in tellings:
            if not has_it[ends[0]]:
                source[ends[0]] = next((at for at in ends if has_it[at]), ends[0])
        events = with_column(events, name, events[name].take(source))
    return events


def _of_several_records(events: pa.RecordBatch, job: Ints) -> Ints:
    """The rows of the jobs that have more than one submission, start, pause and ending in turn."""
    rows = np.flatnonzero(~is_set(events["task_id"]))
    turn, job = (
        np.minimum(as_ints(pc.index_in(events["event"], _OF_ONE_RECORD)), 3)[rows],
        job[rows],
    )
    is_out_of_turn = (job[1:] == job[:-1]) & (turn[1:] <= turn[:-1])
    return rows[np.isin(job, job[1:][is_out_of_turn])]


def _retold(story: Records) -> Iterator[Told]:
    """Each record is told once. Events that are of no record, such as holds, stay as they are."""
    chosen: dict[int, Told | None] = {}
    previous: Record | None = None
    for record, following in zip_longest(story.records, story.records[1:]):
        for told in (*record.submissions, *record.starts, *record.pauses, *record.ends):
            chosen[told.at] = None
        start, end = _start(record), _end(record, following)
        kept = [_submission(record, previous), start, *_pauses(record, start, end), end]
        chosen |= {told.at: told for told in kept if told}
        previous = record if end is None or end.is_requeue else None
    return filter(None, (chosen.get(told.at, told) for told in story.in_order))


def _submission(record: Record, still_open: Record | None) -> Told | None:
    """Only a job's first record begins it. A later one ends the run whose own end is missing."""
    if not record.submissions:
        return None
    best = min(reversed(record.submissions), key=_fewest_elements)
    is_inferred = any(told.event == "requeued" for told in record.submissions)
    if still_open and same_owner(still_open.first.owner, best.owner):
        if still_open.ends:
            is_in_turn = still_open.ends[-1].time <= best.time
            return best if best.event == "requeued" and is_in_turn else None
        ran_for = best.time - still_open.starts[-1].time if still_open.starts else 0
        if is_inferred or may_have_run_for(ran_for, best.time_limit_seconds):
            return best._replace(event="requeued", reason=INFERRED)
    return best._replace(event="submitted", reason=None)


def _fewest_elements(submission: Told) -> tuple[bool, int, str]:
    """A waiting array only shrinks. Its `event_id` is such as `12 elements`."""
    event_id = submission.event_id or ""
    return submission.event != "submitted", len(event_id), event_id


def _start(record: Record) -> Told | None:
    """Slurm corrects a start when the nodes have booted, so believe a record that has ended."""
    if not record.starts:
        return None
    # That record's own start is not stored if an export of the running job had the same.
    began = {e.time - e.interval_seconds for e in record.ends if e.interval_seconds is not None}

    def belief(told: Told) -> tuple[bool, int, float]:
        return not told.is_last or told.time in began, told.time, told.time_limit_seconds or 0

    best = max(record.starts, key=belief)
    alike = (told for told in record.starts if abs(told.time - best.time) <= SAME_MOMENT)
    return max(alike, key=lambda told: (told.is_saccts, *belief(told)))


def _pauses(record: Record, start: Told | None, end: Told | None) -> list[Told]:
    """sacct's one pause has the right length, and polled ones have the right times."""
    pauses = [told for told in record.pauses if not end or told.time <= end.time]
    polled = [told for told in pauses if not told.is_saccts]
    if start and start is not record.starts[0]:  # they stood for the time until the true start
        polled = [told for told in polled if told.time > start.time]
    total = [told for told in pauses if told.is_saccts][:1]
    is_polled_right = end and _seconds_paused(polled, end) == _seconds_paused(total, end)
    return total if total and not is_polled_right else polled


def _seconds_paused(pauses: list[Told], end: Told) -> int:
    spans = pairwise([*pauses, end])
    return sum(later.time - told.time for told, later in spans if told.event == "suspended")


def _most_exact(end: Told) -> tuple[int, ...]:
    is_fuller = (end.event_id or "").startswith(WITH_USAGE)
    return not end.is_saccts, end.time, not is_fuller, not end.is_requeue


def _end(record: Record, following: Record | None) -> Told | None:
    """An export that stops at a run's end cannot know that the job went on."""
    if not record.ends:
        return None
    best = min(record.ends, key=_most_exact)
    went_on = best.event != "cancelled" and any(told.is_requeue for told in record.ends)
    if following and same_owner(best.owner, following.first.owner):
        went_on |= is_rerun(best.reason, following.first.time - best.time)
    if went_on and not best.is_requeue:
        return best._replace(event="preempted" if best.reason == "preempted" else "requeued")
    return best
