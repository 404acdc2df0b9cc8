"""Builds a job's events from its log entries, leaving out what has already been emitted."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from stream_svc.adapters.htcondor.ad_builder import INFERRED
from stream_svc.adapters.htcondor.attributes import merged
from stream_svc.adapters.htcondor.log_records import LogEvent
from stream_svc.adapters.htcondor.state import JobProgress
from stream_svc.adapters.kit.base import ENDINGS, ON_A_NODE
from stream_svc.model.event import MICROS_PER_SECOND

EXPLAINED_WITHIN = 2
"""A hold or a removal that stops a run is logged at most this many seconds after its eviction."""
_CAUSES = ("held", "cancelled")
_BACK_TO_THE_QUEUE = ("preempted", "requeued")


def split_at_reuse(entries: Iterable[LogEvent]) -> list[list[LogEvent]]:
    """Sort one id's entries, drop the copies from other logs, and split where the id is reused."""
    distinct: dict[tuple[int, str, int], LogEvent] = {}
    for entry in entries:
        distinct.setdefault((entry.time, entry.event, entry.repeat), entry)
    ordered = sorted(distinct.values(), key=lambda entry: (entry.time, _rank(entry)))
    result: list[list[LogEvent]] = []
    for entry in ordered:
        if not result or (entry.event == "submitted" and _has_begun(result[-1])):
            result.append([])
        result[-1].append(entry)
    return result


def _rank(entry: LogEvent) -> int:
    return (entry.event != "submitted") + (entry.event in ENDINGS)


def _has_begun(entries: list[LogEvent]) -> bool:
    """Clocks differ, so a submission can be dated after the start of its own job."""
    return any(entry.event == "submitted" or entry.event in ENDINGS for entry in entries)


def build_events(entries: list[LogEvent], emitted: JobProgress) -> Iterator[LogEvent]:
    """Yield the new events, and advance `emitted` past each."""
    for entry in _with_causes(entries):
        if emitted.event in ENDINGS:  # such as the removal of a job that was left in the queue
            return
        is_cause = emitted.is_unexplained and entry.event in _CAUSES
        if is_cause and _is_soon_after(entry, emitted.time):
            entry = replace(entry, time=emitted.time)  # as if the log had not been cut between them
        if _was_emitted(entry, emitted):
            continue
        if entry.event == "released" and emitted.event == "submitted":  # it was submitted on hold
            hold = LogEvent("held", emitted.time, INFERRED, entry.source, entry.line)
            emitted.advance(hold)
            yield hold
        if entry.event == "released" and emitted.has_submitted and not emitted.runs:
            eligible = {"eligible_at": entry.time * MICROS_PER_SECOND}
            entry = replace(entry, fields=entry.fields | eligible)
        if entry.provisional and _lacks_better(entry, emitted):
            entry = replace(entry, fields=entry.provisional | entry.fields)
        emitted.advance(entry)
        emitted.by_log = True
        emitted.run_is_by_ad &= entry.event in ("usage", "submitted")
        yield entry


def _with_causes(entries: list[LogEvent]) -> list[LogEvent]:
    """An eviction and the hold or removal that caused it are one event."""
    result: list[LogEvent] = []
    last = None
    for entry in entries:
        stop = None if last is None else result[last]
        if stop and stop.is_unexplained and _is_soon_after(entry, stop.time):
            if entry.event in _CAUSES and last is not None:
                usage = {name: value for name, value in stop.fields.items() if name != "reason"}
                fields = merged(usage, entry.fields)
                cause = replace(entry, time=stop.time, fields=fields, provisional=stop.provisional)
                result[last] = cause
                continue
            if entry.event in _BACK_TO_THE_QUEUE:  # a failed shadow logs both
                result[last or 0] = replace(stop, fields=merged(entry.fields, stop.fields))
                continue
        if entry.event != "usage":
            last = len(result)
        result.append(entry)
    return result


def _is_soon_after(entry: LogEvent, time: int) -> bool:
    return entry.time - time <= EXPLAINED_WITHIN


def _was_emitted(entry: LogEvent, emitted: JobProgress) -> bool:
    """Whether an ad or another entry gave it already. A start that it confirms is recorded."""
    if entry.event == "usage" or entry.event in ENDINGS:
        if entry.event in ENDINGS and emitted.by_ad:
            entry.time = max(entry.time, emitted.time)
        return False
    if entry.event == "submitted":
        return emitted.has_submitted
    is_running = emitted.event in ON_A_NODE
    is_start = entry.event == "running"
    if is_start and is_running and emitted.run_is_by_ad and entry.time >= emitted.time:
        emitted.time, emitted.run_is_by_ad, emitted.by_log = entry.time, False, True
        return True
    if emitted.by_ad and entry.time < emitted.time:
        return True
    if emitted.by_ad and is_running and entry.time == emitted.time == emitted.started_at:
        return is_start or (emitted.run_is_by_ad and emitted.runs > 1)
    if entry.event in _BACK_TO_THE_QUEUE:
        # A shadow can also fail before its job starts. But the start may be in another import.
        return bool(emitted.event) and not is_running
    if entry.event == "released" and emitted.by_ad:
        return emitted.event not in ("held", "submitted")
    return entry.event == emitted.event != "running"


def _lacks_better(entry: LogEvent, emitted: JobProgress) -> bool:
    if entry.event == "running":
        # Until a run ends, a log has only the slot's size. A later run's slot is often one that
        # was cut for a larger job.
        return not emitted.runs and emitted.queued_at is None
    return not emitted.is_sampled
