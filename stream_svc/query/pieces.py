"""Runs, ended or open, cut into the pieces that lie between the edges inside a period.

Times are whole microseconds, so the pieces of a run add up to it exactly, however it is cut.
"""

from collections.abc import Iterable, Sequence, Set
from datetime import UTC, datetime, time
from zoneinfo import ZoneInfo

import pyarrow as pa

from stream_svc.model.event import CARRIED
from stream_svc.model.event import MICROS_PER_DAY as DAY
from stream_svc.model.event import MICROS_PER_HOUR as HOUR
from stream_svc.query.days import by_utc_day, midnight_micros
from stream_svc.query.extracts import OF_ALIKE_RUNS, TIMES_OF_A_RUN
from stream_svc.query.grouping import CALENDAR
from stream_svc.query.scope import Period, Scope, micros, timestamp
from stream_svc.settings.periods import first_day_after

_OF_A_RUN = ", ".join(("cluster", "job_id", *CARRIED))
_INSIDE = "greatest(least(last, slice_end) - greatest(first, slice_start), 0)"
_IS_CUT = "(first < slice_start OR last > slice_end)"
_IS_AWKWARD = f"paused > 0 AND {_IS_CUT} AND ran IS NOT NULL"


def _in_micros(seconds: str) -> str:
    return f"({seconds} * 1e6)::BIGINT"


def _passed(scope: Scope) -> str:
    return f"greatest({micros(scope.now)} - epoch_us(last_event_at), 0)"


_LEFT_OF_THE_LIMIT = """if(state = 'running' AND time_limit_seconds > 0,
    greatest(time_limit_seconds - coalesce(current_run_seconds, 0), 0) * 1e6, NULL)"""


def counted_micros(scope: Scope) -> str:
    """SQL for how long after its last event an open job counts: up to now, or to its time limit."""
    return f"least({_passed(scope)}, {_LEFT_OF_THE_LIMIT})::BIGINT"


def past_their_limit(scope: Scope) -> str:
    """SQL for the open jobs that are no longer counted, and may have run on in the period."""
    return f"""
        FROM open_jobs WHERE {_passed(scope)} > {_LEFT_OF_THE_LIMIT} AND {scope.wanted()}
            AND coalesce(current_started_at, last_event_at) < {timestamp(scope.period.end)}"""


def pieces_of(
    scope: Scope,
    units: Sequence[str] = (),
    cuts: Iterable[datetime] = (),
    reads: Set[str] | None = None,
) -> str:
    """SQL for a row for each run in each slice of the period. Slices end with each of the calendar
    `units`, and at the `cuts`. Use it before the next call.

    A row has the run's fields, with a null `outcome` if it is open, and:
    - `first` and `last`, the run's ends, and `heard`, the time before which events vouch for it
    - `slice_start`, `slice_end`, and a column for each unit
    - `micros`, how long it ran in the slice
    - `counted`, which is 1 for one of a run's pieces in each of the units, and otherwise 0

    A caller that only adds up `micros` and `counted` can say which fields it `reads` besides
    OF_ALIKE_RUNS. If there are none, a row may stand for many runs.
    """
    slices = _slices(scope.period, units, cuts)
    can_sum = reads is not None and {*reads, *scope.only} <= set(OF_ALIKE_RUNS)
    can_sum = can_sum and _begin_days(slices, scope.database.zone)
    return _pieces(scope, slices, "alike_runs" if can_sum else None)


def loads_of(scope: Scope) -> str:
    """`pieces_of`, for a caller that adds up `cpu` and `gpu` by cluster and hour of the period."""
    can_sum = scope.has_every_owner and micros(scope.period.start) % HOUR == 0
    return _pieces(scope, _slices(scope.period, (), ()), "run_loads" if can_sum else None)


def _pieces(scope: Scope, slices: pa.Table, extract: str | None) -> str:
    period, database = scope.period, scope.database
    began_in_time = f"leased_at < {timestamp(period.end)}"
    opened = _open(scope)
    if database.prepared.get("awkward") != (made_for := (slices, opened)):
        database.connection.register("slices", slices)
        # Conditions that a file's statistics can decide, so that most files stay unread.
        paused = f"{period.dates(and_later=True)} AND {began_in_time}"
        early = f"leased_at < {timestamp(period.start)}"
        late = f"NOT {early} AND ended_at > {timestamp(period.end)}"
        sides = [early, late] if _is_one(slices) else ["true"]
        sources = [*(_ended(scope, f"{paused} AND {s}", "paused_runs") for s in sides), opened]
        _split_by_events(scope, f"FROM ({_sliced(slices, sources)}) WHERE {_IS_AWKWARD}")
        database.prepared["awkward"] = made_for
    # The end and the present may be at any time of day, so the extract stops short of them.
    end_date = f"DATE '{min(period.end, scope.now).astimezone(UTC).date()}'"
    earlier = f"{period.dates()} AND date < {end_date}"
    sources = [
        _summed(scope, earlier, extract) if extract else _ended(scope, earlier),
        _ended(scope, f"{period.dates()} AND date >= {end_date}"),
        _ended(scope, f"date > DATE '{period.last_date}' AND {began_in_time}"),
        opened,
    ]
    return f"""
        SELECT *, if(begins_a_unit OR first >= slice_start, weight, 0) AS counted FROM (
            SELECT *, if({_IS_CUT} AND ran IS NOT NULL, {_INSIDE}, ran) AS micros
            FROM ({_sliced(slices, sources)}) WHERE NOT ({_IS_AWKWARD})
            UNION ALL BY NAME FROM awkward)"""


def _slices(period: Period, units: Sequence[str], cuts: Iterable[datetime]) -> pa.Table:
    """A row for each slice on each UTC day that it touches, so that runs can join by the day."""
    beginnings = {period.start}
    for unit in units:
        day = period.start.astimezone(period.zone).date()
        while (day := first_day_after(unit, day)) <= period.end.astimezone(period.zone).date():
            beginnings.add(datetime.combine(day, time(), period.zone).astimezone(UTC))
    inner = {c.astimezone(UTC) for c in (*beginnings, *cuts) if period.start <= c < period.end}
    about = {
        micros(start): {"begins_a_unit": start in beginnings}
        | {unit: start.astimezone(period.zone).strftime(CALENDAR[unit]) for unit in units}
        for start in sorted(inner)
    }
    return pa.Table.from_pylist(
        [
            {"utc_day": number, "slice_start": start, "slice_end": end} | about[start]
            for number, start, end in by_utc_day([*about, micros(period.end)])
        ]
    )


def _is_one(slices: pa.Table) -> bool:
    return len(slices["slice_start"].unique()) == 1


def _begin_days(slices: pa.Table, zone: ZoneInfo) -> bool:
    return all(
        start == midnight_micros(datetime.fromtimestamp(start // 10**6, zone).date(), zone)
        for start in slices["slice_start"].unique().to_pylist()
    )


def _sliced(slices: pa.Table, sources: list[str]) -> str:
    runs = " UNION ALL BY NAME ".join(sources)
    overlaps = "first < slice_end AND (last > slice_start OR first >= slice_start)"
    if _is_one(slices) and slices.num_columns == 4:
        start, end = slices["slice_start"][0], slices["slice_end"][0]
        edges = f"{start}::BIGINT AS slice_start, {end}::BIGINT AS slice_end, true AS begins_a_unit"
        return f"FROM (SELECT *, {edges} FROM ({runs})) WHERE {overlaps}"
    first_day, last_day = slices["utc_day"][0], slices["utc_day"][-1]
    return f"""
        SELECT * EXCLUDE utc_day
        FROM (
            SELECT *, unnest(range(greatest(first // {DAY}, {first_day}),
                least(last // {DAY}, {last_day}) + 1)) AS utc_day
            FROM ({runs}))
        JOIN slices USING (utc_day)
        WHERE {overlaps} AND utc_day = greatest(first, slice_start) // {DAY}"""


def _ended(scope: Scope, condition: str, table: str = "runs") -> str:
    return f"""
        SELECT {_OF_A_RUN}, outcome, reason, exit_code, run_index, {TIMES_OF_A_RUN},
            last AS heard, false AS is_paused
        FROM {table} WHERE {condition} AND {scope.wanted()}"""


def _summed(scope: Scope, condition: str, extract: str) -> str:
    return f"SELECT * EXCLUDE date FROM {extract} WHERE {condition} AND {scope.wanted()}"


def _open(scope: Scope) -> str:
    def so_far(state: str, column: str) -> str:
        return f"coalesce({_in_micros(column)}, 0) + if(state = '{state}', counted, 0)"

    return f"""
        SELECT {_OF_A_RUN}, num_runs - 1 AS run_index,
            {so_far("running", "current_run_seconds")} AS ran,
            {so_far("suspended", "current_suspended_seconds")} AS paused,
            epoch_us(last_event_at) + counted AS last, last - ran - paused AS first,
            1::BIGINT AS weight, epoch_us(last_event_at) + 1 AS heard,
            state = 'suspended' AS is_paused
        FROM (
            SELECT *, {counted_micros(scope)} AS counted
            FROM open_jobs WHERE state IN ('running', 'suspended') AND {scope.wanted()})"""


def _split_by_events(scope: Scope, pieces: str) -> None:
    """Only its events say on which side of an edge a run was suspended."""
    scope.table(f"CREATE OR REPLACE TEMP TABLE cut AS SELECT *, row_number() OVER () AS n {pieces}")
    days = scope.rows(f"""
        SELECT DISTINCT DATE '1970-01-01'
            + unnest(range(first // {DAY}, last // {DAY} + 1))::INTEGER AS day
        FROM cut""")
    pauses = "SELECT n, if(is_paused, heard - 1, last) AS began, last AS ended FROM cut"
    if days:
        pauses += f"""
            UNION ALL
            SELECT n, epoch_us(time) - {_in_micros("seconds_since_last_event")}, epoch_us(time)
            FROM pause_ends JOIN cut USING (cluster, job_id)
            WHERE date IN ({", ".join(f"DATE '{row['day']}'" for row in days)})
                AND epoch_us(time) > first AND epoch_us(time) <= last"""
    # If events have been deleted, the pauses that they would have placed are spread evenly.
    scope.table(f"""
        CREATE OR REPLACE TEMP TABLE awkward AS
        SELECT * EXCLUDE (n, inside, placed),
            (({_INSIDE} - inside) * coalesce(ran / nullif(ran + paused - placed, 0), 0))::BIGINT
            AS micros
        FROM cut JOIN (
            SELECT n, sum(ended - began) AS placed,
                sum(greatest(least(ended, slice_end) - greatest(began, slice_start), 0)) AS inside
            FROM ({pauses}) JOIN cut USING (n) GROUP BY n) USING (n)""")
