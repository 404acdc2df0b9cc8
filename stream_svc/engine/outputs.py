"""The rows that a folded batch adds to the lake's tables, and the timings for the metrics."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.columnar.arrays import UNKNOWN, Floats, Ints, Mask, as_mask, only, pick
from stream_svc.columnar.coded import Coded
from stream_svc.engine.carry import Carried
from stream_svc.engine.fold import RunTotals
from stream_svc.engine.plan import Disposition
from stream_svc.engine.rules import EVENT_NAMES, IS_ENDED, event_names, state_names
from stream_svc.engine.sent import sent_columns
from stream_svc.engine.state.tables import QUARTILES
from stream_svc.engine.timeline import Timeline
from stream_svc.engine.waits import Waits
from stream_svc.model.event import CARRIED, MICROS_PER_SECOND, RESIZED
from stream_svc.model.frame import Frame
from stream_svc.model.lifecycle import EventType, State
from stream_svc.model.tables import EVENTS, JOBS, RUNS, TASKS, Table

_DERIVED_REASONS = Coded.of(pa.array(["inferred", "job_ended"]))
_OUTCOMES = pa.array([*EVENT_NAMES.fill_null("lost").to_pylist(), RESIZED])
"""By event type, and then one more."""


@dataclass(frozen=True)
class BatchResult:
    """What applying one batch produced."""

    rows: dict[str, Frame]
    """By table name: `events`, `runs`, `jobs` and `tasks`."""
    state_left: Coded
    """For each row in `events`, the job's state before it."""
    stay_seconds: Floats
    """For each row in `events`, the time that it adds to that state, or NaN."""
    started: Frame
    """The key, start, cluster and carried fields of the jobs of which a wait became known."""
    waits: Waits
    """For each of those jobs. NaN unless it became known."""
    duplicates: int
    lost_runs: int
    """Of jobs that started again while they were running."""


class Results(NamedTuple):
    """Of a batch that several streams may have shared."""

    whole: BatchResult
    by_stream: list[BatchResult]


def results_of(
    line: Timeline, carried: Carried, runs: RunTotals, lives: Frame, bounds: Ints, given: list[int]
) -> Results:
    """Each stream has the timeline's rows between two `bounds`, and has `given` so many events."""
    event_rows = np.flatnonzero(line.plan.event != UNKNOWN)
    endings = np.flatnonzero(line.applied & IS_ENDED[line.state])
    ended_jobs, ended_tasks = endings[~line.is_task[endings]], endings[line.is_task[endings]]
    started, waits = _new_waits(line, lives)
    stay_micros = np.where(line.is_task, np.nan, line.stay_micros)
    leaving = event_rows - _is_inferred(line, np.maximum(event_rows - 1, 0))
    lost_runs = np.flatnonzero((line.plan.event_type == EventType.RUN_LOST) & ~line.is_task)
    whole = BatchResult(
        rows={
            EVENTS.name: _events(line, carried, event_rows),
            RUNS.name: _runs(line, runs, lives),
            JOBS.name: _ended(JOBS, line, lives, ended_jobs),
            TASKS.name: _ended(TASKS, line, lives, ended_tasks),
        },
        state_left=state_names(line.state_before[leaving]),
        stay_seconds=stay_micros[leaving] / MICROS_PER_SECOND,
        started=lives.select(("key", "started_at", "cluster", *CARRIED)).take(started),
        waits=waits,
        duplicates=sum(given) - len(event_rows),
        lost_runs=len(lost_runs),
    )
    if len(given) == 1:
        return Results(whole, [whole])
    rows_behind = {
        EVENTS.name: event_rows,
        RUNS.name: runs.closing_rows[~line.is_task[runs.closing_rows]],
        JOBS.name: ended_jobs,
        TASKS.name: ended_tasks,
        "started": line.lives.first[started],
        "lost_runs": lost_runs,
    }
    cuts = {name: np.searchsorted(rows, bounds).tolist() for name, rows in rows_behind.items()}
    return Results(whole, _by_stream(whole, cuts, given))


def _by_stream(
    whole: BatchResult, cuts: dict[str, list[int]], given: list[int]
) -> list[BatchResult]:
    tables = {name: rows.split(cuts[name]) for name, rows in whole.rows.items()}
    started = whole.started.split(cuts["started"])
    spans = {name: [slice(*span) for span in pairwise(bounds)] for name, bounds in cuts.items()}
    return [
        BatchResult(
            rows={name: parts[stream] for name, parts in tables.items()},
            state_left=whole.state_left[events],
            stay_seconds=whole.stay_seconds[events],
            started=started[stream],
            waits=Waits(*(seconds[spans["started"][stream]] for seconds in whole.waits)),
            duplicates=given[stream] - (events.stop - events.start),
            lost_runs=cuts["lost_runs"][stream + 1] - cuts["lost_runs"][stream],
        )
        for stream, events in enumerate(spans[EVENTS.name])
    ]


def _events(line: Timeline, carried: Carried, rows: Ints) -> Frame:
    plan, source = line.plan, line.plan.event[rows]
    columns: dict[str, Any] = carried.shown_at(rows)
    for name in EVENTS.schema.names:
        if name not in columns and name in line.events.columns:
            columns[name] = line.events[name].take(source)
    real_moves = line.is_kept | (line.applied & (plan.event != UNKNOWN))
    previous = only(line.applied[rows], line.lives.previous(line.lives.latest(real_moves))[rows])
    is_timed = (previous != UNKNOWN) & ~line.is_backdated[rows]
    since = np.where(is_timed, plan.time[rows] - plan.time[previous], np.nan)
    state, num_runs, disposition = line.state[rows], line.num_runs[rows], plan.disposition[rows]
    columns |= {
        "state": state_names(state),
        "previous_event": event_names(pick(plan.event_type, previous, EventType.NONE)),
        "seconds_since_last_event": since / MICROS_PER_SECOND,
        "num_runs": only(state != State.UNKNOWN, num_runs).astype(np.int32),
        "run_index": (num_runs - 1).astype(np.int32),
        "late": (disposition == Disposition.LATE) | (disposition == Disposition.FILLS),
    }
    if line.mark.any():
        is_repeat = (disposition == Disposition.SAMPLE) | (disposition == Disposition.STRAY)
        columns["event"] = event_names(np.where(is_repeat, EventType.USAGE, plan.event_type[rows]))
    sent = sent_columns(line.events, source, columns["labels"])
    return Frame.from_columns(EVENTS.schema, columns | sent)


def _runs(line: Timeline, runs: RunTotals, lives: Frame) -> Frame:
    of_jobs = np.flatnonzero(~line.is_task[runs.closing_rows])
    rows = runs.closing_rows[of_jobs]
    columns: dict[str, Any] = {
        name: values.take(of_jobs) for name, values in (runs.ended | runs.fields).items()
    }
    columns |= {name: lives[name].take(line.lives.of_row[rows]) for name in ("cluster", "job_id")}
    columns |= _of_the_ending(line, rows)
    columns |= {
        "run_index": line.num_runs[rows] - 1,
        "outcome": _outcomes(line.plan.event_type[rows], columns["reason"]),
        "run_seconds": columns["run_micros"] / MICROS_PER_SECOND,
        "suspended_seconds": _seconds_or_zero(columns["suspended_micros"]),
    }
    return Frame.from_columns(RUNS.schema, columns)


def _outcomes(event_types: Ints, reasons: Coded) -> Coded:
    says_resized = pick(as_mask(pc.equal(reasons.values, RESIZED)), reasons.codes, False)
    codes = np.maximum(event_types, EventType.NONE)
    codes[says_resized & (event_types == EventType.REQUEUED)] = len(_OUTCOMES) - 1
    return Coded(_OUTCOMES, codes)


def _ended(table: Table, line: Timeline, lives: Frame, rows: Ints) -> Frame:
    ended = lives.take(line.lives.of_row[rows])
    columns: dict[str, Any] = ended.columns | _of_the_ending(line, rows)
    columns |= {
        "state": state_names(ended["state"]),
        **Waits.of(ended.__getitem__)._asdict(),
        "run_seconds": ended["run_micros"] / MICROS_PER_SECOND,
        "avg_gflops": ended["gflops_weighted"] / ended["gflops_weight"],
    }
    for state in ("queued", "held", "suspended"):
        columns[f"{state}_seconds"] = _seconds_or_zero(ended[f"{state}_micros"])
    for kind in ("flops", "mem"):
        for quartile in QUARTILES:
            below = ended[f"{kind}_below_{quartile}"]
            columns[f"{kind}_{quartile}"] = 100 * below / ended[f"{kind}_samples"]
    return Frame.from_columns(table.schema, columns)


def _of_the_ending(line: Timeline, rows: Ints) -> dict[str, Any]:
    source = line.plan.event[rows]
    reasons = Coded.concat([line.events["reason"], _DERIVED_REASONS])
    derived = [_is_inferred(line, rows), line.plan.event_type[rows] == EventType.JOB_ENDED]
    return {
        "ended_at": line.plan.time[rows],
        "exit_code": line.events["exit_code"].pick(source),
        "reason": reasons.pick(np.select(derived, [len(reasons) - 2, len(reasons) - 1], source)),
    }


def _is_inferred(line: Timeline, rows: Ints) -> Mask:
    """Whether each is the unseen end of a run, which a snapshot of the next one implied."""
    is_requeue = line.applied[rows] & (line.plan.event_type[rows] == EventType.REQUEUED)
    inferred: Mask = is_requeue & (line.plan.event[rows] == UNKNOWN)
    return inferred


def _seconds_or_zero(micros: Floats) -> Floats:
    return np.fmax(micros, 0) / MICROS_PER_SECOND


def _new_waits(line: Timeline, lives: Frame) -> tuple[Ints, Waits]:
    now, before = Waits.of(lives.__getitem__), Waits.of(partial(line.kept_for, line.lives))
    new = np.where(np.isnan(before), now, np.nan)
    rows = np.flatnonzero(~np.isnan(new).all(axis=0) & ~line.is_task[line.lives.first])
    return rows, Waits(*new[:, rows])
