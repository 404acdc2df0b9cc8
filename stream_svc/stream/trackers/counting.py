"""Counts the members of job sets."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.engine.state.blocks import Block
from stream_svc.model.lifecycle import ENDED
from stream_svc.stream.trackers.job_set_progress import Tally
from stream_svc.stream.trackers.members import SetKey, members_of

ENDED_NAMES = pa.array([state.name.lower() for state in ENDED])
TASKS = "tasks"


def jobs_and_tasks(rows: pa.RecordBatch) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    return rows.filter(rows["task_id"].is_null()), rows.filter(rows["task_id"].is_valid())


def count_open(keys: Collection[SetKey], blocks: tuple[Block, ...]) -> dict[SetKey, Counter[str]]:
    """Jobs by state, and tasks under `TASKS`."""
    counts: dict[SetKey, Counter[str]] = {}
    if keys:
        members = members_of(keys, blocks)
        rows = members.filter(pc.invert(pc.is_in(members["state"], ENDED_NAMES)))
        states = pc.if_else(rows["task_id"].is_valid(), TASKS, rows["state"])
        for group in _grouped(rows, {"state": states}, [([], "count_all")]):
            by_state = counts.setdefault((group["cluster"], group["job_set"]), Counter())
            by_state[group["state"]] = group["count_all"]
    return counts


def tallies(
    ended: pa.RecordBatch, run_micros: pa.Array, ended_at: pa.Array
) -> Iterator[tuple[SetKey, Tally]]:
    if not len(ended):
        return
    columns = {
        "state": ended["state"],
        "micros": pc.round(run_micros),
        "at": ended_at.cast(pa.int64()),
    }
    totals: dict[SetKey, Tally] = defaultdict(Tally)
    aggregates = [([], "count_all"), ("micros", "count"), ("micros", "sum"), ("at", "max")]
    for group in _grouped(ended, columns, aggregates):
        timed = group["micros_count"] if group["state"] == "succeeded" else 0
        totals[group["cluster"], group["job_set"]] += Tally(
            {group["state"]: group["count_all"]},
            timed,
            int(group["micros_sum"]) if timed else 0,
            group["at_max"],
        )
    yield from totals.items()


def _grouped(
    rows: pa.RecordBatch, columns: dict[str, pa.Array], aggregates: list[Any]
) -> list[dict[str, Any]]:
    table = pa.table({"cluster": rows["cluster"], "job_set": rows["job_set"]} | columns)
    grouping = table.group_by(["cluster", "job_set", "state"], use_threads=False)
    groups: list[dict[str, Any]] = grouping.aggregate(aggregates).to_pylist()
    return groups
