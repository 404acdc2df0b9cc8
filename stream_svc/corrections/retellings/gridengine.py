"""Grid Engine: joins the lines of one job that different imports have read."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from stream_svc.adapters.gridengine import parts
from stream_svc.adapters.gridengine.state import CLOCKS_DIFFER_BY, SENT_BACK_WITHIN, ParallelTask
from stream_svc.adapters.kit.base import ENDINGS
from stream_svc.codecs.lenient import Event

_ENDS = ("requeued", *ENDINGS)


@dataclass
class _Line:
    """What one line of the file gave."""

    end: Event
    start: Event | None = None
    before: list[Event] = field(default_factory=list)
    """Its job's submission, if this is the first line, and the undated runs that precede it."""


def retell(events: list[Event]) -> list[Event]:
    lines = _lines(events)
    if not lines:
        return events
    tasks = [event for event in events if parts.is_a_task(event)]
    for line in lines:
        _add_tasks(line, tasks)
    _add_submissions(lines, [event for event in events if event["event"] == "submitted"])
    _add_undated_runs(lines, events)
    told = [event for line in lines for event in filter(None, [*line.before, line.start, line.end])]
    # Where nothing has changed, this is the order in which they came.
    usage = [event for event in events if event["event"] == "usage"]
    return sorted([*told, *usage], key=lambda event: (event["time"], _rank(event)))


def _rank(event: Event) -> int:
    return 2 if event["event"] in ENDINGS else int(event["event"] != "submitted")


def _is(event: Event, kind: str) -> bool:
    return bool(event.get("event_id", "").startswith(kind))


def _lines(events: list[Event]) -> list[_Line]:
    """An import that saw a later line has `requeued` where one that did not has an ending."""
    dated = [event for event in events if not _is(event, "undated-")]
    ends: dict[tuple[int, str | None], Event] = {}
    for event in dated:
        if event["event"] in _ENDS and event.get("reason") != "inferred":
            ends.setdefault((event["time"], event.get("labels", {}).get("failed")), event)
    starts = [event for event in dated if event["event"] == "running"]
    lines, floor = list[_Line](), 0
    for end in sorted(ends.values(), key=_turn):
        lines.append(line := _Line(end))
        if "node" in end or "cpu_seconds_used" in end:
            # Hosts' clocks differ, and two starts in one second were stored as one.
            near = [e for e in starts if floor - CLOCKS_DIFFER_BY <= e["time"] <= end["time"]]
            same_host = [e for e in near if e.get("node") == end.get("node", e.get("node"))]
            if start := next(iter(same_host or near), None):
                starts.remove(start)
                moved = {"time": floor, "event_id": f"again-{len(lines)}"}
                line.start = start | moved if start["time"] < floor else start
            elif floor:
                line.start = {"time": floor, "event": "running", "event_id": f"again-{len(lines)}"}
                line.start |= {
                    "node": end.get("node"),
                    "hosts": parts.hosts_of(end.get("node"), []),
                }
            starts = [e for e in starts if e["time"] != floor or e["time"] == end["time"]]
        floor = end["time"]
    return lines


def _turn(end: Event) -> tuple[int, bool, bool, str]:
    """Within a second, as the adapter orders them."""
    failed = end.get("labels", {}).get("failed", "")
    return end["time"], end["event"] == "succeeded", "node" in end, failed.zfill(3)


def _add_tasks(line: _Line, events: list[Event]) -> None:
    if not (start := line.start):
        return
    first, last = start["time"] - CLOCKS_DIFFER_BY, line.end["time"]
    own = [event for event in events if first <= event["time"] <= last]
    events[:] = [event for event in events if not first <= event["time"] <= last]
    if not (tasks := list(map(parts.task_of, own))):
        return
    if all(task.name != parts.MASTER for task in tasks):  # then the ending has only its own usage
        cpu_seconds, peak = (line.end.get(n, 0) for n in ("cpu_seconds_used", "memory_used_bytes"))
        tasks.append(ParallelTask(start["time"], parts.MASTER, "", cpu_seconds, peak))
    hosts = parts.hosts_of(start.get("node"), tasks)
    line.start = start | {"hosts": hosts, "num_nodes": len(hosts) or None}
    line.end = line.end | parts.usage_of(tasks)
    line.end.pop("num_nodes", None)


def _add_submissions(lines: list[_Line], submissions: list[Event]) -> None:
    """A rerun's line repeats the submit time, or has that at which the job was sent back."""
    before: _Line | None = None
    for line in lines:
        own = [event for event in submissions if event["time"] <= (line.start or line.end)["time"]]
        submissions = submissions[len(own) :]
        if before and _goes_on(before.end, line.end, own):
            before.end = before.end | {"event": "requeued"}
        else:
            if before and before.end["event"] == "requeued":  # no line records such a deletion
                ending = {"time": before.end["time"], "event": "cancelled", "reason": "inferred"}
                line.before.append(ending)
            line.before += own[:1]
        before = line


def _goes_on(earlier: Event, later: Event, submissions: list[Event]) -> bool:
    if earlier["event"] == "succeeded" or earlier.get("owner") != later.get("owner"):
        return False
    latest = earlier["time"] + SENT_BACK_WITHIN * (earlier["event"] == "requeued")
    return all(event["time"] <= latest for event in submissions)


def _add_undated_runs(lines: list[_Line], events: list[Event]) -> None:
    def line_at(time: int) -> _Line:
        return next((line for line in lines if time < line.end["time"]), lines[-1])

    def add(line: _Line, run: list[Event]) -> None:
        time = min(run[0]["time"], (line.start or line.end)["time"])
        time = max([time, *(event["time"] for event in line.before)])
        line.before += [event | {"time": time} for event in run]

    runs = list(_undated_runs(events))
    for run in runs:
        add(line_at(run[0]["time"]), run)
    marks = [event for event in events if _is(event, parts.UNDATED_RERUN)]
    for index, mark in enumerate(marks, start=len(runs)):
        # Another import may have read its line together with the next. One that is dated after
        # the job's end has only its file's time, so it may be any of the runs.
        line, is_dated = line_at(mark["time"]), mark["time"] < lines[-1].end["time"]
        if same := [run for run in runs if not is_dated or line_at(run[0]["time"]) is line]:
            runs.remove(same[0])
        else:
            add(line, parts.undated_run(mark["time"], index))


def _undated_runs(events: list[Event]) -> Iterator[list[Event]]:
    halves = {(e["event"], e["time"], e["event_id"]): e for e in events if _is(e, "undated-")}
    for (name, *rest), leased in halves.items():
        if name == "leased":
            yield list(filter(None, [leased, halves.get(("requeued", rest[0], rest[1]))]))
