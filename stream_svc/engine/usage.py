"""Totals of the usage that events report, for each life of a timeline."""

from typing import Any

import numpy as np
import pyarrow as pa

from stream_svc.columnar.arrays import Floats, Ints, as_floats, as_ints, pick, unnest
from stream_svc.columnar.coded import Coded
from stream_svc.engine.rules import Rules
from stream_svc.engine.state.tables import QUARTILES
from stream_svc.engine.timeline import Timeline
from stream_svc.model.lifecycle import Step


def usage_totals(line: Timeline, rules: Rules) -> dict[str, Any]:
    """The usage columns of the job state."""

    def total(column: str, rows: Ints, values: Floats) -> Floats:
        return line.lives.total(line.kept_for(line.lives, column), rows, values)

    flops_rows, gflops = line.reported("gflops")
    memory_rows, memory = line.reported("memory_used_bytes")
    weight = np.nan_to_num(line.events["interval_seconds"][line.plan.event[flops_rows]], nan=1)
    kept_peak = line.kept_for(line.lives, "peak_memory_bytes")
    is_sample = line.plan.step[memory_rows] == Step.USAGE  # an ending reports a peak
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
