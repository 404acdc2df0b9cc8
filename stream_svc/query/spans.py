"""Runs, ended or not, as stretches of time that are cut at the period's edges."""

from stream_svc.model.event import CARRIED
from stream_svc.query.period import micros, timestamp
from stream_svc.query.scope import Scope

_DAY = 86_400_000_000
_OF_A_RUN = ", ".join(("cluster", "job_id", *CARRIED))


def runs_inside(scope: Scope) -> str:
    """SQL for each run's fields, its `first` and `last` microsecond, and the `seconds` that it ran
    in the period. `outcome` is null if it has not ended."""
    start, end = micros(scope.period.start), micros(scope.period.end)
    is_cut = f"(first < {start} OR last > {end})"
    is_awkward = f"suspended_seconds > 0 AND {is_cut} AND run_seconds IS NOT NULL"
    began_in_time = f"leased_at < {timestamp(scope.period.end)}"
    if "awkward" not in scope.prepared:
        # Conditions that a file's statistics can decide, so that most files stay unread.
        early = f"leased_at < {timestamp(scope.period.start)}"
        late = f"NOT {early} AND ended_at > {timestamp(scope.period.end)}"
        paused = f"{_ended(scope, scope.period.dates(and_later=True))} AND suspended_seconds > 0"
        sources = [f"{paused} AND {early}", f"{paused} AND {late} AND {began_in_time}"]
        runs = _overlapping(scope, [*sources, _open(scope)])
        _split_by_events(scope, f"FROM ({runs}) WHERE {is_awkward}")
        scope.prepared["awkward"] = ()
    later = f"date > DATE '{scope.period.last_date}' AND {began_in_time}"
    sources = [_ended(scope, scope.period.dates()), _ended(scope, later), _open(scope)]
    return f"""
        SELECT *, if({is_cut} AND run_seconds IS NOT NULL, {_overlap("first", "last", scope)},
            run_seconds) AS seconds
        FROM ({_overlapping(scope, sources)}) WHERE NOT ({is_awkward})
        UNION ALL FROM awkward"""


def _ended(scope: Scope, condition: str) -> str:
    return f"""
        SELECT {_OF_A_RUN}, outcome, run_seconds, suspended_seconds,
            epoch_us(ended_at)::DOUBLE AS last, 0::DOUBLE AS paused_at_the_end
        FROM runs WHERE {condition} AND {scope.wanted()}"""


def _open(scope: Scope) -> str:
    passed = f"greatest({micros(scope.now)} - epoch_us(last_event_at), 0)"
    return f"""
        SELECT {_OF_A_RUN}, NULL,
            coalesce(current_run_seconds, 0) + if(state = 'running', {passed} / 1e6, 0),
            coalesce(current_suspended_seconds, 0) + if(state = 'suspended', {passed} / 1e6, 0),
            epoch_us(last_event_at) + {passed}, if(state = 'suspended', {passed}, 0)
        FROM open_jobs WHERE state IN ('running', 'suspended') AND {scope.wanted()}"""


def _overlapping(scope: Scope, sources: list[str]) -> str:
    """From its start a run only ever runs or is suspended, so those two times give that start.

    Doubles hold the microseconds of any valid time exactly.
    """
    start, end = micros(scope.period.start), micros(scope.period.end)
    return f"""
        FROM (
            SELECT *, last - coalesce(run_seconds + suspended_seconds, 0) * 1e6 AS first
            FROM ({" UNION ALL ".join(sources)}))
        WHERE first < {end} AND (last > {start} OR first >= {start})"""


def _overlap(first: str, last: str, scope: Scope) -> str:
    start, end = micros(scope.period.start), micros(scope.period.end)
    return f"greatest(least({last}, {end}) - greatest({first}, {start}), 0) / 1e6"


def _split_by_events(scope: Scope, runs: str) -> None:
    """Only its events say on which side of an edge a run was suspended."""
    scope.table(f"CREATE TEMP TABLE cut AS SELECT *, row_number() OVER () AS n {runs}")
    days = scope.rows(f"""
        SELECT DISTINCT DATE '1970-01-01'
            + unnest(range(first::BIGINT // {_DAY}, last::BIGINT // {_DAY} + 1))::INTEGER AS day
        FROM cut""")
    pauses = "SELECT n, last - paused_at_the_end AS began, last AS ended FROM cut"
    if days:
        pauses += f"""
            UNION ALL
            SELECT n, epoch_us(time) - seconds_since_last_event * 1e6, epoch_us(time)
            FROM events JOIN cut USING (cluster, job_id)
            WHERE date IN ({", ".join(f"DATE '{row['day']}'" for row in days)})
                AND previous_event = 'suspended' AND task_id IS NULL
                AND epoch_us(time) > first AND epoch_us(time) <= last"""
    # If events have been deleted, the pauses that they would have placed are spread evenly.
    scope.table(f"""
        CREATE TEMP TABLE awkward AS
        SELECT * EXCLUDE (n, inside, placed), ({_overlap("first", "last", scope)} - inside)
            * coalesce(run_seconds / nullif(run_seconds + suspended_seconds - placed, 0), 0)
            AS seconds
        FROM cut JOIN (
            SELECT n, sum({_overlap("began", "ended", scope)}) AS inside,
                sum(ended - began) / 1e6 AS placed
            FROM ({pauses}) GROUP BY n) USING (n)""")
