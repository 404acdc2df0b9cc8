"""Grid Engine: joins the lines of one job that different imports have read."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

from stream_svc.adapters.gridengine import parts
from stream_svc.adapters.gridengine.state import (
    AT_ONCE,
    CLOCKS_DIFFER_BY,
    SENT_BACK_WITHIN,
    ParallelTask,
    submitted_by,
)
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
    dated = _without_old_twins([event for event in events if not _is(event, "undated-")])
    ends: dict[int, dict[str | None, Event]] = defaultdict(dict)
    for event in filter(_is_an_end, dated):
        name = event["event_id"] if _is(event, AT_ONCE) else _failed(event)
        ends[event["time"]].setdefault(name, event)
    starts = [e for e in dated if e["event"] == "running" and not _is(e, AT_ONCE)]
    named = {(e["time"], e.get("event_id")): e for e in dated if e["event"] == "running"}
    lines, floor = list[_Line](), 0
    for time, together in ends.items():
        at_once = [
            _Line(end, named.get((time, end["event_id"])))
            for end in sorted(together.values(), key=lambda end: end.get("event_id", ""))
            if _is(end, AT_ONCE)
        ]
        last = list[_Line]()
        for end in sorted((e for e in together.values() if not _is(e, AT_ONCE)), key=_turn):
            line, floor = _Line(end, _take_start(end, starts, floor)), time
            is_last = end["event"] == "succeeded" and (line.start or end)["time"] == time
            (last if is_last else lines).append(line)
        lines, floor = [*lines, *at_once, *last], time
    return lines


def _is_an_end(event: Event) -> bool:
    return event["event"] in _ENDS and event.get("reason") != "inferred"


def _without_old_twins(events: list[Event]) -> list[Event]:
    """An earlier release gave a line of no length no such id, and it may have been read again."""
    if not (again := [event for event in events if _is(event, AT_ONCE)]):
        return events
    plain = [event for event in events if not _is(event, AT_ONCE)]
    twins, starts = list[Event](), [event for event in plain if event["event"] == "running"]

    def alike(event: Event, among: list[Event]) -> list[Event]:
        return [e for e in among if (e["time"], _failed(e)) == (event["time"], _failed(event))]

    # Rows from before imports had ids may lack the line's end, which was taken for a duplicate.
    for start in (e for e in again if e["event"] == "running" and "import_id" in e):
        twins += [e for e in alike(start, starts) if "import_id" not in e and e not in twins][:1]
    first_twins = list(twins)
    for time, ends in groupby(filter(_is_an_end, plain), lambda end: end["time"]):
        running = {_failed(e) for e in starts if e["time"] < time and e not in twins}
        for end in ends:
            took_time = _failed(end) in running and not _is(end, "after-")
            if alike(end, again) and end["event"] != "succeeded" and not took_time:
                own = [] if alike(end, first_twins) else alike(end, starts)
                twins += [end, *[start for start in own if start not in twins][:1]]
        starts = [start for start in starts if start["time"] >= time]
    return [event for event in events if event not in twins]


def _failed(end: Event) -> str:
    return str(end.get("labels", {}).get("failed", ""))


def _turn(end: Event) -> tuple[bool, bool, str]:
    return end["event"] == "succeeded", "node" in end, _failed(end).zfill(3)


def _take_start(end: Event, starts: list[Event], floor: int) -> Event | None:
    """Hosts' clocks differ, and an earlier release stored two starts in one second as one."""
    if "node" not in end and "cpu_seconds_used" not in end:
        return None
    near = [e for e in starts if floor - CLOCKS_DIFFER_BY <= e["time"] <= end["time"]]
    same_host = [e for e in near if e.get("node") == end.get("node", e.get("node"))]
    moved: Event = {"time": floor, "event": "running", "event_id": f"again-{end['time']}"}
    if start := next(iter(same_host or near), None):
        starts.remove(start)
        start = start | moved if start["time"] < floor else start
    elif floor:
        start = moved | {"node": end.get("node"), "hosts": parts.hosts_of(end.get("node"), [])}
    starts[:] = [e for e in starts if e["time"] != floor or e["time"] == end["time"]]
    return start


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
        latest = (line.start or line.end)["time"]
        if said := submitted_by(line.end.get("event_id", "")):  # a later one is of the next line
            latest = min(latest, max(said, before.end["time"] + 1 if before else 0))
        own = [event for event in submissions if event["time"] <= latest]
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
