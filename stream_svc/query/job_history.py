"""Finds the jobs that have had an id, each with its events, runs and tasks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from stream_svc.query.database import Database, Row, rows_of
from stream_svc.query.scope import is_among

_ENDINGS = ("succeeded", "failed", "cancelled")
_OF_AN_EVENT = """time, event, state, previous_event, late, run_index, node, hosts, worker, reason,
    exit_code, cpu_seconds_used, memory_used_bytes, gflops, from_snapshot"""
_OF_A_RUN = """run_index, outcome, reason, exit_code, node, hosts, worker, leased_at, started_at,
    ended_at, run_seconds, suspended_seconds, cpu_hours, gpu_hours, cpu_seconds_used,
    peak_memory_bytes"""
_OF_A_TASK = """task_id, name, state, reason, exit_code, node, started_at, ended_at, run_seconds,
    num_runs"""


@dataclass
class History:
    job: Row
    """Its row of `jobs` or of `open_jobs`. `state` is null if only its tasks or samples exist."""
    events: list[Row] = field(default_factory=list)
    runs: list[Row] = field(default_factory=list)
    tasks: list[Row] = field(default_factory=list)

    @property
    def is_open(self) -> bool:
        return "last_event_at" in self.job

    @property
    def last_at(self) -> datetime:
        moment: datetime = self.job.get("ended_at") or self.job["last_event_at"]
        return moment


def histories(
    database: Database, job_id: str, clusters: Sequence[str], now: datetime
) -> list[History]:
    """Oldest first. An id that no job has may be a `display_id`, such as Slurm's 12_3."""
    values = {"id": job_id}
    in_cluster = is_among("cluster", clusters) if clusters else "true"
    unended = [
        job
        for job in rows_of(database.open_jobs(job_id))
        if not clusters or job["cluster"] in clusters
    ]
    jobs = [job for job in unended if job["job_id"] == job_id]
    dates = None if database.has_a_copy else database.snapshot.dates_that_may_have(job_id)
    jobs += _ended(database, dates, f"job_id = $id AND {in_cluster}", values)
    if not jobs:
        jobs = [job for job in unended if (job["labels"] or {}).get("display_id") == job_id]
        jobs += _ended(database, dates, f"labels['display_id'] = $id AND {in_cluster}", values)
    if not jobs:
        jobs = database.rows(
            f"""SELECT cluster, job_id, NULL AS state, min(time) AS first_at,
                max(time) AS last_event_at
            FROM events WHERE job_id = $id AND {in_cluster} GROUP BY ALL""",
            **values,
        )
    found = sorted(map(History, jobs), key=lambda one: (one.is_open, one.last_at))
    for key in {(one.job["cluster"], one.job["job_id"]) for one in found}:
        same = [one for one in found if (one.job["cluster"], one.job["job_id"]) == key]
        _fill(database, same, now)
    return found


def _ended(
    database: Database, days: set[str] | None, condition: str, values: dict[str, str]
) -> list[Row]:
    # Two steps, so that the wide rows are read from the days that have them and no others.
    select, where = "SELECT DISTINCT date::TEXT AS date", f"WHERE {condition}"
    if days is None:
        days = {row["date"] for row in database.rows(f"{select} FROM jobs {where}", **values)}
    elif len(days) > 1:
        found = database.rows_on("jobs", days.__contains__, f"{select} FROM part {where}", **values)
        days = {row["date"] for row in found}
    sql = f"SELECT * EXCLUDE date FROM part WHERE {condition}"
    return database.rows_on("jobs", days.__contains__, sql, **values)


def _fill(database: Database, same: list[History], now: datetime) -> None:
    """For the successive jobs of one cluster and id."""
    values = {"id": same[0].job["job_id"], "cluster": same[0].job["cluster"]}

    def select(table: str, columns: str, dates: Callable[[str], bool], rest: str = "") -> list[Row]:
        sql = f"SELECT {columns} FROM part WHERE job_id = $id AND cluster = $cluster {rest}"
        return database.rows_on(table, dates, sql, **values)

    dates = _dates(same, widely=False)
    events = select("events", _OF_AN_EVENT, dates, "AND task_id IS NULL")
    beginnings = sum(is_a_move(event) and not event["previous_event"] for event in events)
    if beginnings < len(same):
        dates = _dates(same, widely=True)
        events = select("events", _OF_AN_EVENT, dates, "AND task_id IS NULL")
    for event in sorted(events, key=_order):
        _owner_of_event(event, same).events.append(event)
    for run in select("runs", _OF_A_RUN, dates, "ORDER BY ended_at, run_index"):
        _owner_at(run["ended_at"], same).runs.append(run)
    for task in select("tasks", _OF_A_TASK, dates, "ORDER BY ended_at, task_id"):
        _owner_at(task["ended_at"], same).tasks.append(task)
    if (last := same[-1]).is_open:
        if last.job.get("current_leased_at"):
            last.runs.append(_current_run(last.job, now))
        since = same[-2].last_at if len(same) > 1 else None
        moved = "AND task_id IS NOT NULL AND NOT late AND event != 'usage' GROUP BY task_id"
        # A task that was lost has a row in `tasks`, but no event that ends it.
        lost = {(t["task_id"], t["ended_at"]) for t in last.tasks if t["state"] == "lost"}
        for task in select("events", _OF_AN_OPEN_TASK, dates, f"{moved} ORDER BY last_at, task_id"):
            last_at = task.pop("last_at")
            has_ended = task["state"] in _ENDINGS or (task["task_id"], last_at) in lost
            if not has_ended and (not since or last_at > since):
                last.tasks.append(task)


_OF_AN_OPEN_TASK = f"""task_id, any_value(name) AS name,
    last(state ORDER BY time, event IN {_ENDINGS}, source_offset) AS state,
    arg_max(node, time) AS node, min(time) FILTER (event = 'running') AS started_at,
    max(num_runs) AS num_runs, max(time) AS last_at"""


def _dates(same: list[History], *, widely: bool) -> Callable[[str], bool]:
    """The days on which these jobs should have rows, or `widely` all on which they can."""
    starts = (one.job.get(n) for one in same for n in ("submitted_at", "started_at", "first_at"))
    first = str(min([*filter(None, starts), *(one.last_at for one in same)]).astimezone(UTC).date())
    last = str(same[-1].last_at.astimezone(UTC).date() + timedelta(days=1))  # for late events
    return lambda day: (widely or day >= first) and (same[-1].is_open or day <= last)


def is_a_move(event: Row) -> bool:
    """Whether it changed its job's state."""
    return not event["late"] and event["event"] != "usage"


def _order(event: Row) -> tuple[datetime, int, int]:
    """Otherwise equal events stay in the order in which they were written, and so applied."""
    rank = 0 if event["event"] == "submitted" else 2 if event["event"] in _ENDINGS else 1
    return event["time"], rank, -1 if event["run_index"] is None else event["run_index"]


def _owner_at(moment: datetime, same: list[History]) -> History:
    return next((one for one in same if one.is_open or moment <= one.last_at), same[-1])


def _owner_of_event(event: Row, same: list[History]) -> History:
    """Events come in order of time. A stray between two jobs belongs to the one that ended."""
    owner = _owner_at(event["time"], same)
    place = next(number for number, one in enumerate(same) if one is owner)
    is_stray = not owner.events and not is_a_move(event) and event["event"] != "submitted"
    return same[place - 1] if place and is_stray else owner


def _current_run(job: Row, now: datetime) -> Row:
    passed = max((now - job["last_event_at"]).total_seconds(), 0)
    seconds = job["current_run_seconds"]
    if job["state"] == "running":
        if (limit := job["time_limit_seconds"] or 0) > 0:
            passed = min(passed, max(limit - (seconds or 0), 0))
        seconds = (seconds or 0) + passed
    run = dict.fromkeys(name.strip() for name in _OF_A_RUN.split(","))
    run |= {name: job[name] for name in ("node", "hosts", "worker")}
    run |= {name: job.get(f"current_{name}") for name in run if f"current_{name}" in job}
    paused = (job["current_suspended_seconds"] or 0) + passed * (job["state"] == "suspended")
    run |= {"run_index": job["num_runs"] - 1, "run_seconds": seconds, "suspended_seconds": paused}
    for resource in ("cpu", "gpu"):
        if seconds is not None and job[resource] is not None:
            run[f"{resource}_hours"] = seconds * job[resource] / 3600
    return run
