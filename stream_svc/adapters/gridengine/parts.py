"""Lines that are only a part of their job's story, and the events that keep them.

An import may have such a line without the rest. Its `usage` event changes nothing by itself.
"""

import re
from collections.abc import Iterable

from stream_svc.adapters.gridengine.state import ParallelTask
from stream_svc.codecs.lenient import Event

TASK, UNDATED_RERUN = "task", "rerun"
"""The first word of such an event's `event_id`."""
MASTER = "-"
"""The name under which a job's own line counts among its tasks."""


def task_event(task: ParallelTask) -> Event:
    # Its peak is not in memory_used_bytes, where it would count as a sample of the whole job.
    return {
        "time": task.started,
        "event": "usage",
        "event_id": f"{TASK} {task.peak_bytes} {task.name}",
        "node": task.host or None,
        "cpu_seconds_used": task.cpu_seconds,
    }


def is_a_task(event: Event) -> bool:
    return bool(re.match(rf"{TASK} [0-9]{{1,19}} ", event.get("event_id", "")))


def task_of(event: Event) -> ParallelTask:
    _, peak, name = event["event_id"].split(" ", 2)
    host, cpu_seconds = event.get("node", ""), event.get("cpu_seconds_used", 0)
    return ParallelTask(event["time"], name, host, cpu_seconds, int(peak))


def usage_of(tasks: Iterable[ParallelTask]) -> Event:
    """Of a whole run. Tasks on one host often follow each other, so only the largest counts."""
    peaks: dict[str | None, int] = {}
    cpu_seconds = 0.0
    for task in sorted(tasks):
        place = None if task.name == MASTER else task.host
        peaks[place] = max(peaks.get(place, 0), task.peak_bytes)
        cpu_seconds += task.cpu_seconds
    peak = min(sum(peaks.values()), 2**62)
    return {"cpu_seconds_used": cpu_seconds or None, "memory_used_bytes": peak or None}


def hosts_of(master: str | None, tasks: Iterable[ParallelTask]) -> list[str]:
    return list(filter(None, dict.fromkeys([master, *(task.host for task in sorted(tasks))])))


def undated_run(time: int, index: int) -> list[Event]:
    """`leased` and not `running`, so that the run counts and its length stays unknown."""
    inferred = {"time": time, "reason": "inferred", "event_id": f"undated-{index}"}
    return [inferred | {"event": "leased"}, inferred | {"event": "requeued"}]
