"""Folds a planned batch into the runs that it ends and the new state of each job and task."""

from typing import Any

import numpy as np
import pyarrow as pa

from stream_svc.columnar.arrays import (
    UNKNOWN,
    Floats,
    Ints,
    Keys,
    Mask,
    as_floats,
    as_ints,
    pick,
    unnest,
)
from stream_svc.columnar.coded import Coded
from stream_svc.engine.carry import Carried
from stream_svc.engine.plan import Disposition, Entities
from stream_svc.engine.rules import IS_IN_A_RUN, IS_SIGHTING, Rules
from stream_svc.engine.state.tables import JOB, QUARTILES
from stream_svc.engine.timeline import Timeline
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.model.frame import Frame
from stream_svc.model.lifecycle import EventType, Mark, State


class RunTotals:
    """`totals` has a value for each run group, `ended` and `fields` for each closing row."""

    def __init__(self, line: Timeline, carried: Carried) -> None:
        self.totals = _run_totals(line)
        self.closing_rows = rows = np.flatnonzero(line.closes)
        self.ended = {name: values[line.runs.of_row[rows]] for name, values in self.totals.items()}
        self.ended["run_micros"][line.is_lost[rows]] = np.nan
        seconds = self.ended["run_micros"] / MICROS_PER_SECOND
        self.fields = carried.shown_at(rows)
        for resource in ("cpu", "gpu"):
            amount = self.fields[resource].as_floats()
            self.ended[f"{resource}_hours"] = seconds * amount / 3600


def _run_totals(line: Timeline) -> dict[str, Any]:
    runs = line.runs
    opened_here = np.where(line.opens[runs.first], line.plan.time[runs.first], UNKNOWN)
    leased_at = np.maximum(line.kept_for(runs, "open_leased_at"), opened_here)
    started_at = line.time_of_first(EventType.RUNNING, runs, "open_started_at")
    totals = {
        "leased_at": np.where(started_at != UNKNOWN, np.minimum(leased_at, started_at), leased_at),
        "started_at": started_at,
        "run_micros": line.time_in(State.RUNNING, runs, "open_run_micros"),
        "suspended_micros": line.time_in(State.SUSPENDED, runs, "open_suspended_micros"),
    }
    # A delayed sample of an earlier run must not raise this run's figures.
    of_this_run = line.of_a_run & (
        (line.num_runs == 1) | (line.plan.time >= leased_at[runs.of_row])
    )
    for total, field in (
        ("cpu_seconds_used", "cpu_seconds_used"),
        ("peak_memory_bytes", "memory_used_bytes"),
    ):
        rows, values = line.reported(field)
        wanted = of_this_run[rows]
        start = line.kept_for(runs, f"open_{total}")
        totals[total] = runs.highest(start, rows[wanted], values[wanted])
    return totals


def life_states(
    line: Timeline,
    carried: Carried,
    runs: RunTotals,
    entities: Entities,
    heard_at: Ints,
    rules: Rules,
) -> Frame:
    """One row of the job state for each life, as the batch leaves it."""
    lives, plan = line.lives, line.plan
    entity, last_move = plan.entity[lives.first], line.last_move[lives.last]
    columns: dict[str, Any] = {
        "key": entities.keys[entity],
        "job_key": entities.keys[entities.job[entity]],
        "heard_at": np.maximum(heard_at[entity], 0),
        "state": line.state[lives.last].astype(np.int8),
        "last_step": np.maximum(pick(plan.event_type, last_move), EventType.NONE).astype(np.int8),
        "last_time": pick(plan.time, last_move),
        "last_mark": pick(_marks(line), last_move, Mark.NONE).astype(np.int8),
        "seen_at": _seen_at(line),
        "last_event_key": _last_key(line, line.applied, "last_event_key"),
        "last_usage_key": _last_key(line, plan.disposition == Disposition.SAMPLE, "last_usage_key"),
        "submitted_at": line.time_of_first(EventType.SUBMITTED, lives, "submitted_at"),
        "started_at": line.time_of_first(EventType.RUNNING, lives, "started_at"),
        "start_eligible_at": _start_eligible_at(line, carried),
        "num_runs": line.num_runs[lives.last].astype(np.int32),
    }
    for name in ("cluster", "job_id", "task_id"):
        columns[name] = line.values(name).pick(line.origin[lives.first])
    columns |= carried.in_force_at(lives.last)
    for state in (State.QUEUED, State.HELD, State.SUSPENDED):
        name = f"{state.name.lower()}_micros"
        columns[name] = line.time_in(state, lives, name)
    for name in ("run_micros", "cpu_hours", "gpu_hours", "cpu_seconds_used"):
        columns[name] = lives.total(line.kept_for(lives, name), runs.closing_rows, runs.ended[name])
    open_run = np.where(IS_IN_A_RUN[columns["state"]], line.runs.of_row[lives.last], UNKNOWN)
    for name, values in runs.totals.items():
        missing = np.nan if values.dtype.kind == "f" else UNKNOWN
        columns[f"open_{name}"] = pick(values, open_run, missing)
    return Frame.from_columns(JOB, columns | _usage_totals(line, rules))


def _marks(line: Timeline) -> Ints:
    marks: Ints = np.maximum(line.mark, pick(as_ints(line.kept["last_mark"]), line.kept_row))
    return marks


def _seen_at(line: Timeline) -> Ints:
    rows = np.flatnonzero(IS_SIGHTING[line.mark] & (line.plan.disposition != Disposition.LATE))
    return line.lives.highest(line.kept_for(line.lives, "seen_at"), rows, line.plan.time[rows])


def _start_eligible_at(line: Timeline, carried: Carried) -> Ints:
    """The value at the first start, or else the first one since that is not after that start."""
    lives, kept = line.lives, line.kept_for(line.lives, "start_eligible_at")
    values = carried.in_force("eligible_at")
    if not len(values.values):
        return kept
    eligible = pick(as_ints(values.values), values.codes)
    is_start = line.applied & (line.plan.event_type == EventType.RUNNING)
    times = np.where(
        is_start, line.plan.time, pick(as_ints(line.kept["started_at"]), line.kept_row)
    )
    is_first = (times != UNKNOWN) & (lives.running_total((times != UNKNOWN).astype(np.int64)) == 1)
    started_at = pick(times, lives.latest(is_first | line.is_backdated))
    fits = (is_start & is_first) | (eligible <= started_at)
    rows = np.flatnonzero(fits & (eligible != UNKNOWN))
    return lives.earliest(kept, rows, eligible[rows])


def _last_key(line: Timeline, among: Mask, kept_column: str) -> Keys:
    keys = np.concatenate([line.events["event_key"], line.kept[kept_column]])
    rows = line.lives.latest(among | line.is_kept)[line.lives.last]
    return pick(keys, pick(line.origin, rows), 0)


def _usage_totals(line: Timeline, rules: Rules) -> dict[str, Any]:
    """The usage columns of the job state."""

    def total(column: str, rows: Ints, values: Floats) -> Floats:
        return line.lives.total(line.kept_for(line.lives, column), rows, values)

    flops_rows, gflops = line.reported("gflops")
    memory_rows, memory = line.reported("memory_used_bytes")
    weight = np.nan_to_num(line.events["interval_seconds"][line.plan.event[flops_rows]], nan=1)
    kept_peak = line.kept_for(line.lives, "peak_memory_bytes")
    is_sample = ~line.applied[memory_rows]  # an ending reports a peak
    columns = {
        "gflops_weighted": total("gflops_weighted", flops_rows, gflops * weight),
        "gflops_weight": total("gflops_weight", flops_rows, weight),
        "peak_memory_bytes": line.lives.highest(kept_peak, memory_rows, memory),
        "counters": _counter_totals(line),
    }
    for kind, rows, samples, thresholds in (
        ("flops", flops_rows, gflops, rules.flops_thresholds),
        ("mem", memory_rows[is_sample], memory[is_sample], rules.memory_thresholds),
    ):
        columns[f"{kind}_samples"] = total(f"{kind}_samples", rows, np.ones(len(rows)))
        for quartile, threshold in zip(QUARTILES, thresholds, strict=True):
            name = f"{kind}_below_{quartile}"
            columns[name] = total(name, rows, (samples < threshold).astype(np.float64))
    return columns


def _counter_totals(line: Timeline) -> Coded:
    """Each life's counters, in the order in which it first reported them."""
    values = line.values("counters")
    rows = np.flatnonzero(pick(values.is_set, line.origin, False) & (line.counts | line.is_kept))
    entry_row, names, amounts = unnest(values.take(line.origin[rows]).as_array())
    life = line.lives.of_row[rows][entry_row]
    pairs = life * len(names) + as_ints(names.dictionary_encode().indices)
    _, first_entry, pair_of_entry = np.unique(pairs, return_index=True, return_inverse=True)
    totals = np.bincount(pair_of_entry, as_floats(amounts)).astype(np.float64)
    order = np.argsort(first_entry)
    bounds = np.cumsum(np.bincount(life[first_entry] + 1, minlength=len(line.lives) + 1))
    entries = names.take(first_entry[order]), pa.array(totals[order])
    return Coded.of(pa.MapArray.from_arrays(bounds.astype(np.int32), *entries))
