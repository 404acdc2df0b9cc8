"""One job in words, for the terminal and the site alike. All its text is inert."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, tzinfo
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from stream_svc.escaping import inert
from stream_svc.query.database import Row
from stream_svc.query.formatting import UNKNOWN, amount, cell, duration, size
from stream_svc.query.job_history import History, is_a_move

NAMES = ("name", "owner", "account", "queue", "job_set", "priority_class")
_STAYS = ("queued", "held", "leased", "starting", "running", "suspended", "unknown")


class Listing(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    numbers: tuple[int, ...]
    """The columns that are aligned to the right."""


class Gauge(NamedTuple):
    name: str
    share: float | None
    """Of what was requested, if anything was."""
    words: str


def title(job: Row) -> str:
    shown_as = (job.get("labels") or {}).get("display_id")
    alias = f" ({shown_as})" if shown_as and shown_as != job["job_id"] else ""
    return inert(f"Job {job['job_id']}{alias} on {job['cluster']}")


def facts(job: Row) -> dict[str, str]:
    """Those that are known."""
    labels = {k: v for k, v in (job.get("labels") or {}).items() if k != "display_id"}
    asked = [
        f"{cell(name, job[name])} {noun}{'s' * (job[name] != 1)}"
        for name, noun in (("cpu", "CPU"), ("gpu", "GPU"), ("num_nodes", "node"))
        if job.get(name)
    ]
    asked += [f"{size(job['memory_bytes'])} of memory"] if job.get("memory_bytes") else []
    asked += [f"at most {duration(limit)}"] if (limit := job.get("time_limit_seconds")) else []
    known = {name.replace("_", " "): job.get(name) for name in NAMES}
    known |= {"requested": ", ".join(asked), "GPU type": job.get("gpu_type")}
    if (units := job.get("billing_units")) is not None:
        known |= {"billing units": cell("billing_units", units)}
    known |= {"labels": ", ".join(f"{key}={value}" for key, value in labels.items())}
    return {name: inert(text) for name, text in known.items() if text}


def why(row: Row) -> str:
    code, reason = row.get("exit_code"), row.get("reason")
    says_nothing = reason == (row.get("event") or row.get("outcome") or row.get("state"))
    parts = [None if says_nothing else reason, None if code is None else f"exit code {code}"]
    return inert(", ".join(filter(None, parts)))


def and_why(state: str, row: Row) -> str:
    return f"{state} ({because})" if (because := why(row)) else state


def _where(row: Row) -> str:
    hosts = row.get("hosts") or []
    others = f" and {len(hosts) - 1:,} more" if len(hosts) > 1 else ""
    return inert((row.get("node") or next(iter(hosts), None) or row.get("worker") or "") + others)


def stays(one: History, now: datetime) -> list[tuple[str, float]]:
    """Each state that it was in, and for how long."""
    moves = list(filter(is_a_move, one.events))
    if one.is_open and moves:
        moves.append({"time": now, "event": None})
    found = []
    for before, after in pairwise(moves):
        on_a_node = before["state"] in ("running", "suspended")
        is_lost = on_a_node and after["event"] in ("leased", "starting", "running")
        is_lost = is_lost and not after["from_snapshot"]
        found.append(("unknown" if is_lost else before["state"], _between(before, after)))
    if one.job["state"] == "running" and found:
        # Past its time limit, nothing says that it still runs.
        counted = one.runs[-1]["run_seconds"] - (one.job["current_run_seconds"] or 0)
        found[-1:] = [("running", counted), ("unknown", round(found[-1][1] - counted, 3))]
    return [(state, seconds) for state, seconds in found if seconds > 0 and state in _STAYS]


def seconds_by_state(each_stay: list[tuple[str, float]]) -> dict[str, float]:
    totals: dict[str, float] = {}
    for state, seconds in each_stay:
        totals[state] = totals.get(state, 0) + seconds
    return totals


def _between(before: Row, after: Row) -> float:
    return float((after["time"] - before["time"]).total_seconds())


def timeline(one: History, zone: tzinfo, *, with_samples: bool) -> Listing:
    events = [event for event in one.events if with_samples or event["event"] != "usage"]
    rows, last_move, last_place = [], None, ""
    for event in events:
        after = f"+{duration(_between(last_move, event))}" if last_move and is_a_move(event) else ""
        place = _where(event) if event["event"] not in ("submitted", "released") else ""
        was_heeded = event["event"] == "submitted" and event["time"] == one.job.get("submitted_at")
        notes = ["late" if was_heeded else "late: it changed nothing"] if event["late"] else []
        notes += [why(event), f"on {place}" if place and place != last_place else ""]
        if event["event"] == "usage" and event["memory_used_bytes"] is not None:
            notes.append(size(event["memory_used_bytes"]))
        if is_a_move(event):
            last_move, last_place = event, place if event["state"] != "queued" else ""
        rows.append(
            [_time(event["time"], zone), after, event["event"], ", ".join(filter(None, notes))]
        )
    if one.job["state"] == "lost":
        rows.append(["", "", "lost", "no ending was seen"])
    return Listing(["time", "after", "event", ""], rows, (1,))


def runs(one: History, zone: tzinfo) -> Listing:
    amounts = ("run_seconds", "cpu_hours", "gpu_hours")
    rows = [
        [
            str(run["run_index"] + 1),
            _time(run["started_at"], zone),
            *(cell(name, run[name]) for name in amounts),
            _where(run) or UNKNOWN,
            and_why(run["outcome"] or "still open", run),
        ]
        for run in one.runs
    ]
    if len(rows) > 1:
        rows.append(["all", "", *(total(one, name) for name in amounts), "", ""])
    headings = ["run", "started", "ran", "CPU hours", "GPU hours", "node", "outcome"]
    return Listing(headings, rows, (0, 2, 3, 4))


def task_counts(one: History) -> str:
    counts = Counter(task["state"] for task in one.tasks).most_common()
    times = [task["run_seconds"] for task in one.tasks if task.get("run_seconds") is not None]
    typical = f"; the median ran for {duration(median(times))}" if times else ""
    return ", ".join(f"{count:,} {state}" for state, count in counts) + typical


def tasks(one: History, zone: tzinfo, *, successes_last: bool) -> Listing:
    rows = [
        [
            inert(task["task_id"]),
            _time(task["started_at"], zone),
            cell("run_seconds", task.get("run_seconds")),
            str(task["num_runs"]),
            and_why(task["state"], task),
        ]
        for task in sorted(one.tasks, key=lambda t: successes_last and t["state"] == "succeeded")
    ]
    return Listing(["task", "started", "ran", "runs", "state"], rows, (2, 3))


def gauges(one: History) -> Iterator[Gauge]:
    job = one.job
    measured = [run for run in one.runs if run["cpu_hours"] and run["cpu_seconds_used"] is not None]
    if measured:
        used = sum(run["cpu_seconds_used"] for run in measured) / 3600
        hours = sum(run["cpu_hours"] for run in measured)
        yield Gauge("CPU", used / hours, f"{amount(used)} of {amount(hours)} CPU hours")
    if (peak := job.get("peak_memory_bytes")) is not None:
        nodes = job["num_nodes"] or 1
        if asked := (job["memory_bytes"] or 0) / nodes:
            words = f"{size(peak)} of {size(asked)}{' a node' * (nodes > 1)}, at its peak"
            yield Gauge("memory", peak / asked, words)
        else:
            yield Gauge("memory", None, f"{size(peak)} at its peak; none was requested")
    limit = job.get("time_limit_seconds")
    if limit and one.runs and (ran := one.runs[-1]["run_seconds"]):
        yield Gauge("time", ran / limit, f"{duration(ran)} of {duration(limit)}")
    if job.get("avg_gflops") is not None:
        yield Gauge("speed", None, f"{amount(job['avg_gflops'])} GFLOP/s a host")


def total(one: History, column: str) -> str:
    """Over its runs."""
    known = [run[column] for run in one.runs if run[column] is not None]
    return cell(column, sum(known) if known else None)


def _time(moment: datetime | None, zone: tzinfo) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M:%S}" if moment else UNKNOWN
