"""One job on the terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, tzinfo
from itertools import pairwise
from statistics import median
from typing import Any

import click

from stream_svc.escaping import inert
from stream_svc.query.database import Row
from stream_svc.query.formatting import UNKNOWN, amount, cell, duration, plural, size
from stream_svc.query.job_history import History, is_a_move
from stream_svc.query.output import grid

_MOST_ROWS = 30
_STRIP_WIDTH, _GAUGE_WIDTH = 60, 20
_COLOURS = {"succeeded": "green", "failed": "red", "lost": "red", "running": "green"}
_MARKS = {
    "queued": ("░", "blue"),
    "held": ("▚", "magenta"),
    "leased": ("▒", "cyan"),
    "starting": ("▒", "cyan"),
    "running": ("█", "green"),
    "suspended": ("▄", "yellow"),
    "unknown": ("?", "red"),
}


def job_lines(one: History, now: datetime, zone: tzinfo, *, everything: bool) -> Iterator[str]:
    yield from _heading(one.job)
    sections = {
        "Where the time went": _strip(_stays(one, now)),
        f"Timeline ({zone})": _timeline(one, zone, everything),
        "Runs": _runs(one.runs, zone, everything),
        "Tasks": _tasks(one.tasks, zone, everything),
        "Used of what was requested": _efficiency(one),
    }
    for title, section in sections.items():
        if lines := list(section):
            yield ""
            yield click.style(title, bold=True)
            yield from (f"  {line}" for line in lines)


def _heading(job: Row) -> Iterator[str]:
    labels = dict(job.get("labels") or {})
    shown_as = labels.pop("display_id", None)
    alias = f" ({shown_as})" if shown_as and shown_as != job["job_id"] else ""
    title = inert(f"Job {job['job_id']}{alias} on {job['cluster']}: ")
    state = job["state"] or "no event of its own"
    yield (
        click.style(title, bold=True)
        + click.style(state, bold=True, fg=_COLOURS.get(state, "yellow"))
        + (f" ({why})" if (why := _why(job)) else "")
    )
    asked = [
        f"{cell(name, job[name])} {noun}{'s' * (job[name] != 1)}"
        for name, noun in (("cpu", "CPU"), ("gpu", "GPU"), ("num_nodes", "node"))
        if job.get(name)
    ]
    asked += [f"{size(job['memory_bytes'])} of memory"] if job.get("memory_bytes") else []
    asked += [f"at most {duration(limit)}"] if (limit := job.get("time_limit_seconds")) else []
    names = ("name", "owner", "account", "queue", "job_set", "priority_class")
    facts = {name.replace("_", " "): job.get(name) for name in names}
    facts |= {"requested": ", ".join(asked), "GPU type": job.get("gpu_type")}
    if (units := job.get("billing_units")) is not None:
        facts |= {"billing units": cell("billing_units", units)}
    facts |= {"labels": ", ".join(f"{key}={value}" for key, value in labels.items())}
    width = max((len(name) for name, text in facts.items() if text), default=0)
    for name, text in facts.items():
        if text:
            yield f"  {click.style(name.ljust(width), dim=True)}  {inert(text)}"


def _why(row: Row) -> str:
    code, reason = row.get("exit_code"), row.get("reason")
    says_nothing = reason == (row.get("event") or row.get("outcome") or row.get("state"))
    parts = [None if says_nothing else reason, None if code is None else f"exit code {code}"]
    return inert(", ".join(filter(None, parts)))


def _where(row: Row) -> str:
    hosts = row.get("hosts") or []
    others = f" and {len(hosts) - 1:,} more" if len(hosts) > 1 else ""
    return inert((row.get("node") or next(iter(hosts), None) or row.get("worker") or "") + others)


def _stays(one: History, now: datetime) -> list[tuple[str, float]]:
    """Each state that it was in, and for how long."""
    moves = list(filter(is_a_move, one.events))
    if one.is_open and moves:
        moves.append({"time": now, "event": None})
    stays = []
    for before, after in pairwise(moves):
        on_a_node = before["state"] in ("running", "suspended")
        is_lost = on_a_node and after["event"] in ("leased", "starting", "running")
        stays.append(("unknown" if is_lost else before["state"], _between(before, after)))
    return [(state, seconds) for state, seconds in stays if seconds > 0 and state in _MARKS]


def _between(before: Row, after: Row) -> float:
    return float((after["time"] - before["time"]).total_seconds())


def _strip(stays: list[tuple[str, float]]) -> Iterator[str]:
    if not stays:
        return
    whole, passed, strip = sum(seconds for _, seconds in stays), 0.0, ""
    totals: dict[str, float] = {}
    for state, seconds in stays:
        begin, end = (round(_STRIP_WIDTH * t / whole) for t in (passed, passed + seconds))
        strip += _mark(state, end - begin)
        passed += seconds
        totals[state] = totals.get(state, 0) + seconds
    yield f"{strip}  {duration(whole)}"
    for state, seconds in totals.items():
        yield f"{_mark(state, 1)} {state:<9} {duration(seconds):>8} {seconds / whole:>5.0%}"


def _mark(state: str, width: int) -> str:
    return click.style(_MARKS[state][0] * width, fg=_MARKS[state][1]) if width else ""


def _timeline(one: History, zone: tzinfo, everything: bool) -> Iterator[str]:
    events = [event for event in one.events if everything or event["event"] != "usage"]
    rows, last_move, last_place = [], None, ""
    for event in events:
        after = f"+{duration(_between(last_move, event))}" if last_move and is_a_move(event) else ""
        place = _where(event) if event["event"] not in ("submitted", "released") else ""
        was_heeded = event["event"] == "submitted" and event["time"] == one.job.get("submitted_at")
        notes = ["late" if was_heeded else "late: it changed nothing"] if event["late"] else []
        notes += [_why(event), f"on {place}" if place and place != last_place else ""]
        if event["event"] == "usage" and event["memory_used_bytes"] is not None:
            notes.append(size(event["memory_used_bytes"]))
        if is_a_move(event):
            last_move, last_place = event, place if event["state"] != "queued" else ""
        rows.append(
            [_time(event["time"], zone), after, event["event"], ", ".join(filter(None, notes))]
        )
    if one.job["state"] == "lost":
        rows.append(["", "", "lost", "no ending was seen"])
    yield from _table(["time", "after", "event", ""], rows, [1], everything)
    if samples := len(one.events) - len(events):
        yield f"and {plural(samples, 'usage sample')}"


def _runs(runs: list[Row], zone: tzinfo, everything: bool) -> Iterator[str]:
    rows = [
        [
            str(run["run_index"] + 1),
            _time(run["started_at"], zone),
            *(cell(name, run[name]) for name in ("run_seconds", "cpu_hours", "gpu_hours")),
            _where(run) or UNKNOWN,
            (run["outcome"] or "still open") + (f" ({why})" if (why := _why(run)) else ""),
        ]
        for run in runs
    ]
    if len(runs) > 1:
        totals = (cell(n, _total(runs, n)) for n in ("run_seconds", "cpu_hours", "gpu_hours"))
        rows.append(["all", "", *totals, "", ""])
    headings = ["run", "started", "ran", "CPU hours", "GPU hours", "node", "outcome"]
    return _table(headings, rows, [0, 2, 3, 4], everything)


def _tasks(tasks: list[Row], zone: tzinfo, everything: bool) -> Iterator[str]:
    if not tasks:
        return
    counts = Counter(task["state"] for task in tasks).most_common()
    times = [task["run_seconds"] for task in tasks if task.get("run_seconds") is not None]
    typical = f"; the median ran for {duration(median(times))}" if times else ""
    yield ", ".join(f"{count:,} {state}" for state, count in counts) + typical
    if len(tasks) > _MOST_ROWS and not everything:
        tasks = sorted(tasks, key=lambda task: task["state"] == "succeeded")
    rows = [
        [
            inert(task["task_id"]),
            _time(task["started_at"], zone),
            cell("run_seconds", task.get("run_seconds")),
            str(task["num_runs"]),
            task["state"] + (f" ({why})" if (why := _why(task)) else ""),
        ]
        for task in tasks
    ]
    yield from _table(["task", "started", "ran", "runs", "state"], rows, [2, 3], everything)


def _efficiency(one: History) -> Iterator[str]:
    job, runs = one.job, one.runs
    measured = [run for run in runs if run["cpu_hours"] and run["cpu_seconds_used"] is not None]
    if measured:
        used = sum(run["cpu_seconds_used"] for run in measured) / 3600
        hours = sum(run["cpu_hours"] for run in measured)
        yield _gauge("CPU", used / hours, f"{amount(used)} of {amount(hours)} CPU hours")
    if (peak := job.get("peak_memory_bytes")) is not None:
        nodes = job["num_nodes"] or 1
        if asked := (job["memory_bytes"] or 0) / nodes:
            words = f"{size(peak)} of {size(asked)}{' a node' * (nodes > 1)}, at its peak"
            yield _gauge("memory", peak / asked, words)
        else:
            yield f"memory  {size(peak)} at its peak; none was requested"
    if (limit := job.get("time_limit_seconds")) and runs and (ran := runs[-1]["run_seconds"]):
        yield _gauge("time", ran / limit, f"{duration(ran)} of {duration(limit)}")
    if job.get("avg_gflops") is not None:
        yield f"speed   {amount(job['avg_gflops'])} GFLOP/s a host"


def _gauge(name: str, share: float, words: str) -> str:
    full = round(min(share, 1) * _GAUGE_WIDTH)
    colour = "green" if 0.5 <= share <= 1 else "yellow"
    bar = click.style("█" * full, fg=colour) + click.style("░" * (_GAUGE_WIDTH - full), dim=True)
    return f"{name:<7} {bar} {share:>5.0%}  {words}"


def _table(
    headings: list[str], rows: list[list[str]], right: Sequence[int], everything: bool
) -> Iterator[str]:
    if not rows:
        return
    left_out, half = 0 if everything else len(rows) - _MOST_ROWS, _MOST_ROWS // 2
    shown = rows[:half] + rows[-half:] if left_out > 0 else rows
    heading, _, *lines = grid(headings, shown, [n in right for n in range(len(headings))])
    if left_out > 0:
        lines.insert(half, click.style(f"... {left_out:,} more; --all shows them", dim=True))
    yield click.style(heading, dim=True)
    yield from lines


def _total(rows: list[Row], name: str) -> Any:
    known = [row[name] for row in rows if row[name] is not None]
    return sum(known) if known else None


def _time(moment: datetime | None, zone: tzinfo) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M:%S}" if moment else UNKNOWN
