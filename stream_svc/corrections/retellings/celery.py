"""Celery: makes one story of a task whose events different imports have read."""

from stream_svc.adapters.celery import ANNOUNCED_WITHIN
from stream_svc.adapters.kit.base import ENDINGS
from stream_svc.codecs.lenient import Event
from stream_svc.corrections.retellings.accounting import with_retries
from stream_svc.model.event import MICROS_PER_SECOND

_STAMPED_WITHIN = 60 * MICROS_PER_SECOND


def retell(events: list[Event]) -> list[Event]:
    tasks: list[list[Event]] = [[]]
    for place, event in enumerate(events):
        task = tasks[-1]
        if event["event"] == "submitted" and _is_another(event, task, events[place + 1 :]):
            tasks.append([event])
        elif not _is_of_the_run_before(event, task):
            task.append(event)
        elif len(task) > 1 and task[-1]["event"] == task[-2]["event"] == "running":
            task.insert(-1, event | {"time": task[-1]["time"], "event": "requeued"})
    return [event for task in tasks for event in with_retries(_with_one_submission(task))]


def _is_another(submission: Event, task: list[Event], later: list[Event]) -> bool:
    """A uuid can be used again. But a client may also stamp task-sent after the task has ended."""
    endings = [event for event in task if event["event"] in ENDINGS]
    return bool(endings and (later or submission["time"] - endings[0]["time"] > _STAMPED_WITHIN))


def _is_of_the_run_before(event: Event, task: list[Event]) -> bool:
    """A worker announces a retry, or a process that it lost, after it has sent the task on."""
    has_died = event["event"] == "failed" and event.get("reason") == "signal"
    moves = [one for one in task if one["event"] != "submitted"]
    if len(moves) < 2 or not (has_died or event["event"] == "requeued"):
        return False
    *_, before, last = moves
    if event["time"] - last["time"] > ANNOUNCED_WITHIN:
        return False
    if event.get("import_id") == last.get("import_id") == before.get("import_id"):
        return False
    # The adapter puts an end with no reason where it sees a run begin before the last has ended.
    is_unexplained = before["event"] == "running" or "reason" not in before
    return bool(last["event"] == "requeued" or (last["event"] == "running" and is_unexplained))


def _with_one_submission(task: list[Event]) -> list[Event]:
    """Both task-sent and task-received may have been taken for it."""
    submissions = [event for event in task if event["event"] == "submitted"]
    if not submissions:
        return task
    first = submissions[0]
    for later in submissions[1:]:
        first = later | first
    if task[0]["event"] != "submitted":
        first = first | {"time": task[0]["time"] - 1}
    return [first, *(event for event in task if event["event"] != "submitted")]
