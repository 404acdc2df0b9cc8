"""The events that one job's log records amount to."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from stream_svc.adapters.htcondor.ad_story import INFERRED
from stream_svc.adapters.htcondor.attributes import merged
from stream_svc.adapters.htcondor.log_records import Step
from stream_svc.adapters.htcondor.memory import ENDINGS, IN_A_RUN, Told

EXPLAINED_WITHIN = 2
"""A hold or a removal that stops a run is logged at most this many seconds after its eviction."""
_CAUSES = ("held", "cancelled")
_BACK_TO_THE_QUEUE = ("preempted", "requeued")


def lives(steps: Iterable[Step]) -> list[list[Step]]:
    """One id's steps in order, each once however many logs had it, cut where the id is reused."""
    distinct: dict[tuple[int, str, int], Step] = {}
    for step in steps:
        distinct.setdefault((step.time, step.event, step.repeat), step)
    ordered = sorted(distinct.values(), key=lambda step: (step.time, _rank(step)))
    result: list[list[Step]] = []
    for step in ordered:
        if not result or (step.event == "submitted" and _has_begun(result[-1])):
            result.append([])
        result[-1].append(step)
    return result


def _rank(step: Step) -> int:
    return (step.event != "submitted") + (step.event in ENDINGS)


def _has_begun(steps: list[Step]) -> bool:
    """Clocks differ, so a submission can be dated after the start of its own job."""
    return any(step.event == "submitted" or step.event in ENDINGS for step in steps)


def story(steps: list[Step], told: Told) -> Iterator[Step]:
    """Moves `told` along."""
    for step in _with_causes(steps):
        if told.event in ENDINGS:  # such as the removal of a job that was left in the queue
            return
        if told.is_unexplained and step.event in _CAUSES and _is_soon_after(step, told.time):
            step = replace(step, time=told.time)  # as if the log had not been cut between them
        if _is_told(step, told):
            continue
        if step.event == "released" and told.event == "submitted":  # it was submitted on hold
            hold = Step("held", told.time, INFERRED, step.source, step.line)
            told.note(hold)
            yield hold
        if step.provisional and _lacks_better(step, told):
            step = replace(step, fields=step.provisional | step.fields)
        told.note(step)
        told.by_log = True
        told.run_is_by_ad &= step.event in ("usage", "submitted")
        yield step


def _with_causes(steps: list[Step]) -> list[Step]:
    """An eviction and the hold or removal that caused it are one event."""
    result: list[Step] = []
    last = None
    for step in steps:
        stop = None if last is None else result[last]
        if stop and stop.is_unexplained and _is_soon_after(step, stop.time):
            if step.event in _CAUSES and last is not None:
                usage = {name: value for name, value in stop.fields.items() if name != "reason"}
                fields = merged(usage, step.fields)
                cause = replace(step, time=stop.time, fields=fields, provisional=stop.provisional)
                result[last] = cause
                continue
            if step.event in _BACK_TO_THE_QUEUE:  # a failed shadow logs both
                result[last or 0] = replace(stop, fields=merged(step.fields, stop.fields))
                continue
        if step.event != "usage":
            last = len(result)
        result.append(step)
    return result


def _is_soon_after(step: Step, time: int) -> bool:
    return step.time - time <= EXPLAINED_WITHIN


def _is_told(step: Step, told: Told) -> bool:
    """Whether an ad or another record has said it already. Notes a start that is confirmed."""
    if step.event == "usage" or step.event in ENDINGS:
        if step.event in ENDINGS and told.by_ad:
            step.time = max(step.time, told.time)
        return False
    if step.event == "submitted":
        return told.has_submitted
    is_running = told.event in IN_A_RUN
    if step.event == "running" and is_running and told.run_is_by_ad and step.time >= told.time:
        told.time, told.run_is_by_ad, told.by_log = step.time, False, True
        return True
    if told.by_ad and step.time < told.time:
        return True
    if told.by_ad and step.time == told.time and is_running and told.started_at == step.time:
        return step.event == "running" or (told.run_is_by_ad and told.runs > 1)
    if step.event in _BACK_TO_THE_QUEUE:
        # A shadow can also fail before its job starts; only a real run's end has usage.
        return not is_running if told.event else "cpu_seconds_used" not in step.fields
    if step.event == "released" and told.by_ad:
        return told.event not in ("held", "submitted")
    return step.event == told.event != "running"


def _lacks_better(step: Step, told: Told) -> bool:
    if step.event == "running":
        # Until a run ends, a log has only the slot's size. A later run's slot is often one that
        # was cut for a larger job.
        return not told.runs and told.queued_at is None
    return not told.is_sampled
