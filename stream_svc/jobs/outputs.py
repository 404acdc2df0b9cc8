"""The rows that a folded batch adds to the lake's tables, and the timings for the metrics."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from stream_svc.jobs.carry import Carried
from stream_svc.jobs.fold import RunTotals
from stream_svc.jobs.plan import Verdict
from stream_svc.jobs.rules import EVENT_NAMES, IS_ENDED, STATE_NAMES
from stream_svc.jobs.state import QUARTILES
from stream_svc.jobs.timeline import Timeline
from stream_svc.model.columns import (
    UNKNOWN,
    Floats,
    Ints,
    as_floats,
    as_ints,
    batch_of,
    is_set,
    pick,
    take,
)
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.model.lifecycle import State, Step
from stream_svc.model.tables import EVENTS, JOBS, RUNS, TASKS, Table

_JOB_ENDED = pa.array(["job_ended"])


@dataclass(frozen=True)
class Outcome:
    """What applying one batch produced."""

    rows: dict[str, pa.RecordBatch]
    """By table name: `events`, `runs`, `jobs` and `tasks`."""
    state_left: pa.Array
    """For each row in `events`, the job's state before it."""
    stay_seconds: Floats
    """For each row in `events`, the time that it adds to that state, or NaN."""
    started: pa.RecordBatch
    """The state of the jobs whose wait became known."""
    wait_seconds: Floats
    duplicates: int = 0


def outcome_of(
    line: Timeline, carried: dict[str, Carried], runs: RunTotals, lives: pa.RecordBatch
) -> Outcome:
    event_rows = np.flatnonzero(line.plan.event != UNKNOWN)
    endings = np.flatnonzero(line.applied & IS_ENDED[line.state])
    ended_jobs, ended_tasks = endings[~line.is_task[endings]], endings[line.is_task[endings]]
    wait = _wait_seconds(as_ints(lives["submitted_at"]), as_ints(lives["started_at"]))
    kept_wait = _wait_seconds(
        *(line.kept_for(line.lives, n) for n in ("submitted_at", "started_at"))
    )
    started = ~np.isnan(wait) & np.isnan(kept_wait) & ~line.is_task[line.lives.first]
    stay_micros = np.where(line.is_task, np.nan, line.stay_micros)
    return Outcome(
        rows={
            EVENTS.name: _events(line, carried, event_rows),
            RUNS.name: _runs(line, carried, runs, lives),
            JOBS.name: _ended(JOBS, line, lives, ended_jobs),
            TASKS.name: _ended(TASKS, line, lives, ended_tasks),
        },
        state_left=STATE_NAMES.take(line.state_before[event_rows]),
        stay_seconds=stay_micros[event_rows] / MICROS_PER_SECOND,
        started=lives.filter(started),
        wait_seconds=wait[started],
    )


def _events(line: Timeline, carried: dict[str, Carried], rows: Ints) -> pa.RecordBatch:
    plan, source = line.plan, line.plan.event[rows]
    columns: dict[str, Any] = {name: field.shown_at(rows) for name, field in carried.items()}
    for name in EVENTS.schema.names:
        if name not in columns and name in line.events.schema.names:
            columns[name] = take(line.events[name], source)
    real_moves = line.is_kept | (line.applied & (plan.event != UNKNOWN))
    previous = line.lives.previous(line.lives.latest(real_moves))[rows]
    previous[~line.applied[rows]] = UNKNOWN
    since = np.where(previous != UNKNOWN, plan.time[rows] - plan.time[previous], np.nan)
    columns |= {
        "counters": _null_if_empty(columns["counters"]),
        "state": STATE_NAMES.take(line.state[rows]),
        "previous_event": EVENT_NAMES.take(pick(plan.step, previous, Step.NONE)),
        "seconds_since_last_event": since / MICROS_PER_SECOND,
        "num_runs": np.where(line.state[rows] == State.UNKNOWN, UNKNOWN, line.num_runs[rows]),
        "run_index": line.num_runs[rows] - 1,
        "late": np.isin(plan.verdict[rows], (Verdict.LATE, Verdict.FILLS)),
    }
    return batch_of(EVENTS.schema, columns)


def _runs(
    line: Timeline, carried: dict[str, Carried], runs: RunTotals, lives: pa.RecordBatch
) -> pa.RecordBatch:
    of_jobs = ~line.is_task[runs.closing_rows]
    rows = runs.closing_rows[of_jobs]
    columns = {name: values[of_jobs] for name, values in runs.ended.items()}
    columns |= {name: field.held_at(rows) for name, field in carried.items()}
    columns |= {name: lives[name].take(line.lives.of_row[rows]) for name in ("cluster", "job_id")}
    outcome = EVENT_NAMES.take(np.maximum(line.plan.step[rows], Step.NONE)).fill_null("lost")
    columns |= _of_the_ending(line, rows) | {
        "run_index": line.num_runs[rows] - 1,
        "outcome": outcome,
        "run_seconds": columns["run_micros"] / MICROS_PER_SECOND,
        "suspended_seconds": np.nan_to_num(columns["suspended_micros"]) / MICROS_PER_SECOND,
    }
    return batch_of(RUNS.schema, columns)


def _ended(table: Table, line: Timeline, lives: pa.RecordBatch, rows: Ints) -> pa.RecordBatch:
    if not len(rows):
        return table.no_rows
    ended = lives.take(line.lives.of_row[rows])
    columns: dict[str, Any] = dict(zip(ended.schema.names, ended.columns, strict=True))
    columns |= _of_the_ending(line, rows) | {
        "state": STATE_NAMES.take(ended["state"]),
        "wait_seconds": _wait_seconds(as_ints(ended["submitted_at"]), as_ints(ended["started_at"])),
        "run_seconds": as_floats(ended["run_micros"]) / MICROS_PER_SECOND,
        "avg_gflops": as_floats(ended["gflops_weighted"]) / as_floats(ended["gflops_weight"]),
        "counters": _null_if_empty(ended["counters"]),
    }
    for state in ("queued", "held", "suspended"):
        micros = np.nan_to_num(as_floats(ended[f"{state}_micros"]))
        columns[f"{state}_seconds"] = micros / MICROS_PER_SECOND
    for kind in ("flops", "mem"):
        for quartile in QUARTILES:
            below = as_floats(ended[f"{kind}_below_{quartile}"])
            columns[f"{kind}_{quartile}"] = 100 * below / as_floats(ended[f"{kind}_samples"])
    return batch_of(table.schema, columns)


def _of_the_ending(line: Timeline, rows: Ints) -> dict[str, Any]:
    source = line.plan.event[rows]
    reasons = pa.concat_arrays([line.events["reason"], _JOB_ENDED])
    with_its_job = line.plan.step[rows] == Step.JOB_ENDED
    return {
        "ended_at": line.plan.time[rows],
        "exit_code": take(line.events["exit_code"], source),
        "reason": take(reasons, np.where(with_its_job, len(reasons) - 1, source)),
    }


def _wait_seconds(submitted_at: Ints, started_at: Ints) -> Floats:
    known = (submitted_at != UNKNOWN) & (started_at >= submitted_at)
    return np.where(known, started_at - submitted_at, np.nan) / MICROS_PER_SECOND


def _null_if_empty(maps: pa.Array) -> pa.Array:
    return take(maps, np.where(is_set(maps), np.arange(len(maps)), UNKNOWN))
