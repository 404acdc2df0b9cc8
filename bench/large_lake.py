"""Builds a large lake quickly: the engine's rows for some simulated jobs, again and again.

Each copy has its own ids and times. The real writer commits them in two streams that take turns,
which leaves one file a day, as compaction does. One more copy is cut short, to leave open jobs.

python -m bench.large_lake DIR JOBS DAYS
"""

import asyncio
import json
import random
import subprocess
import sys
import tempfile
from collections import Counter
from datetime import UTC, date, datetime, time
from itertools import product, takewhile
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from stream_svc.demo.simulator import simulate
from stream_svc.engine.engine import Checkpoint
from stream_svc.lake.flush import Flush
from stream_svc.lake.format import SourcePosition, kafka_stream
from stream_svc.lake.store import Store
from stream_svc.lake.stores.local import LocalDirectory
from stream_svc.lake.writer import StreamWriter
from stream_svc.model.tables import TABLES, TIMESTAMP

FIRST_DAY = date(2026, 9, 1)
FIRST_ID = 10_000_000
COPIED_JOBS = 10_000
OWNERS, ACCOUNTS, NODES_A_QUEUE, ARRAY_SIZE = 600, 80, 500, 100
PARTITIONS = 2
_DAY = 86_400_000_000
START = round(datetime.combine(FIRST_DAY, time(), UTC).timestamp() * 1e6)


def display_id(job_id: int) -> str:
    """The first tenth of each hundred jobs is an array."""
    return f"{job_id // ARRAY_SIZE * ARRAY_SIZE}_{job_id % ARRAY_SIZE}"


def sample(step: int) -> list[dict]:
    """The whole lives of the jobs that are submitted in about `step` microseconds."""
    rng, places, events, ended = random.Random(1), {}, [], 0
    # Simulated at a rate at which few later jobs begin before these end, then moved together.
    submitted = {}
    for event in simulate(1, START, jobs_per_hour=60, first_id=0):
        if (number := int(event["job_id"])) >= COPIED_JOBS:
            continue
        shift = submitted.setdefault(number, event["time"] - START - number * step // COPIED_JOBS)
        event["time"] -= shift
        if "owner" in event:
            owner = int(OWNERS * rng.random() ** 3)
            event |= {"owner": f"user{owner:03}", "account": f"project{owner % ACCOUNTS:02}"}
            event["job_set"] = f"set-{number // 1000}"
            if number % ARRAY_SIZE < ARRAY_SIZE // 10:
                event["labels"]["display_id"] = ""
        for host in event.get("hosts", ()):
            places[number, host] = f"{host[:-4]}-{rng.randrange(NODES_A_QUEUE):03}"
        if "hosts" in event:
            event["hosts"] = [places[number, host] for host in event["hosts"]]
        if "node" in event:
            event["node"] = places[number, event["node"]]
        events.append(event)
        ended += "task_id" not in event and event["event"] in ("succeeded", "failed", "cancelled")
        if ended == COPIED_JOBS:
            return sorted(events, key=lambda one: one["time"])
    raise AssertionError("the simulation is endless")


def ingest(events: list[dict], lake: Path) -> None:
    lines = "".join(json.dumps(event) + "\n" for event in events)
    command = [sys.executable, "-m", "stream_svc", "ingest", "-", "--lake", str(lake)]
    subprocess.run(command, input=lines, text=True, check=True, capture_output=True)


def copy_of(rows: pa.RecordBatch, copy: int, step: int) -> pa.RecordBatch:
    ids = pc.add(rows["job_id"].cast(pa.int64()), FIRST_ID + copy * COPIED_JOBS)
    columns = dict(zip(rows.schema.names, rows.columns, strict=True))
    for name in (field.name for field in rows.schema if field.type == TIMESTAMP):
        columns[name] = pc.add(rows[name], pa.scalar(copy * step, pa.duration("us")))
    labels = rows["labels"]
    of_entry = ids.take(
        pc.list_parent_indices(pa.ListArray.from_arrays(labels.offsets, labels.keys))
    )
    is_shown = pc.equal(labels.keys, "display_id")
    members = of_entry.filter(is_shown)
    first = pc.multiply(pc.divide(members, ARRAY_SIZE), ARRAY_SIZE)
    parts = first.cast(pa.string()), pc.subtract(members, first).cast(pa.string())
    items = pc.replace_with_mask(labels.items, is_shown, pc.binary_join_element_wise(*parts, "_"))
    columns |= {
        "job_id": ids.cast(pa.string()),
        "job_set": pc.binary_join_element_wise(rows["job_set"], str(copy), "-"),
        "labels": pa.MapArray.from_arrays(labels.offsets, labels.keys, items),
    }
    return pa.record_batch(list(columns.values()), schema=rows.schema)


async def write_partition(
    lake: Path, partition: int, tables: dict[str, pa.RecordBatch], copies: int, step: int
) -> None:
    writer = StreamWriter(Store(LocalDirectory(lake), print), kafka_stream("jobs", partition, 1))
    await writer.claim()
    # Each table is in order of time, so a copy's rows of one day are one slice of it.
    times = {name: TABLES[name].micros(rows) - START for name, rows in tables.items()}
    for day in range(partition, (times["events"][-1] + copies * step) // _DAY + 1, PARTITIONS):
        rows = {name: [] for name in tables}
        for name, copy in product(tables, range(min(copies, (day + 1) * _DAY // step + 1))):
            begin, end = times[name].searchsorted([n * _DAY - copy * step for n in (day, day + 1)])
            if begin < end:
                alone = pa.concat_batches([tables[name][begin:end]])  # its lists start at 0
                rows[name].append(copy_of(alone, copy, step))
        count = sum(map(len, rows["events"]))
        records, no_state = Counter(read=count, accepted=count), Checkpoint(START, (), (), ())
        await writer.write(Flush(rows, records, no_state, True, SourcePosition(), {}))


async def build(lake: Path, jobs: int, days: int) -> None:
    copies = max(jobs // COPIED_JOBS, 1)
    step = days * _DAY // copies
    events = sample(step)
    with tempfile.TemporaryDirectory() as scratch:
        ingest(events, Path(scratch))
        tables = {}
        for name, table in TABLES.items():
            if (folder := Path(scratch) / name).exists():
                rows = pq.read_table(folder, schema=table.schema).sort_by(table.date_column)
                tables[name] = rows.combine_chunks().to_batches()[0]
    unfinished = [
        event | {"time": event["time"] + (copies - 1) * step, "job_id": f"open-{event['job_id']}"}
        for event in takewhile(lambda event: event["time"] < START + step, events)
    ]
    draft = lake.with_name(f"{lake.name}.draft")
    ingest(unfinished, draft)
    await asyncio.gather(
        *(write_partition(draft, n, tables, copies, step) for n in range(PARTITIONS))
    )
    draft.rename(lake)


if __name__ == "__main__":
    asyncio.run(build(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])))
