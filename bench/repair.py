"""What a nightly `repair` costs on a large lake, and on one of a tenth of its days.

Each lake is left as a repair would leave it; --full runs that repair, and a verify. It then gets
one more day, in which 1% of the jobs' endings went to another partition than their other events.

python -m bench.repair [--jobs N] [--days N] [--full]
"""

import argparse
import asyncio
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bench import large_lake
from bench.measuring import Cost, measure, print_table
from stream_svc.codecs.checks import check_events
from stream_svc.corrections.attempts import correct
from stream_svc.corrections.changes import Changes
from stream_svc.corrections.job_index import JobIndex
from stream_svc.corrections.recomputing import Recomputation, no_progress
from stream_svc.demo.simulator import simulate
from stream_svc.lake.format import SourcePosition, kafka_stream
from stream_svc.lake.store import Store
from stream_svc.lake.stores.local import LocalDirectory
from stream_svc.lake.writer import StreamWriter
from stream_svc.maintenance.repair import Repair
from stream_svc.metrics.recorder import Recorder
from stream_svc.model.tables import EVENT, with_source
from stream_svc.settings.commands import IngestSettings
from stream_svc.stream.operator import StreamOperator, rules_of

WRONG_EVERY = 100
_ENDINGS = ("succeeded", "failed", "cancelled")


def one_day(start: int, jobs: int) -> tuple[list[dict], list[dict]]:
    """The events that go to the right partition, and the endings that do not."""
    right, astray = [], []
    for event in simulate(2, start, jobs_per_hour=jobs / 24):
        if event["time"] >= start + 86_400_000_000:
            break
        is_ending = event["event"] in _ENDINGS and "task_id" not in event
        is_astray = is_ending and int(event["job_id"]) % WRONG_EVERY == 0
        (astray if is_astray else right).append(event)
    return right, astray


async def consume(lake: Path, partition: int, events: list[dict]) -> None:
    """As a replica would, in one commit."""
    writer = StreamWriter(Store(LocalDirectory(lake), print), kafka_stream("today", partition, 1))
    await writer.claim()
    engine = await writer.load_engine(rules_of(IngestSettings(lake=str(lake)), reorder_seconds=1))
    operator, offsets = StreamOperator(engine, Recorder((), 100, 60), []), np.arange(len(events))
    batch, _ = check_events(pa.RecordBatch.from_pylist(events, schema=EVENT))
    stamps = np.full(len(events), events[-1]["time"])
    operator.admit(with_source(batch, "today", partition, offsets), stamps, offsets)
    operator.apply(len(events))
    position = SourcePosition(first_offset=0, next_offset=len(events))
    await writer.write(operator.checkpoint(position, snapshot=True, remember_bytes=2**30))


class Skipped(Recomputation):
    async def run(self, *_):
        return self.done


async def count_as_repaired(lake: Path) -> None:
    """Its rows are the engine's, so only the index and the record of the repair are lacking."""

    def plan(changes: Changes):
        skipped = Skipped(changes, JobIndex(may_write=True), ((0, 0, 0), (0, 0, 0)))
        return Repair(None).plan(skipped, no_progress)

    await correct(Store(LocalDirectory(lake), print), plan)


def run(*arguments: object) -> Cost:
    return measure(["stream_svc", *map(str, arguments)])


def costs(lake: Path, jobs: int, days: int, is_full: bool) -> dict[str, Cost]:
    measure(["bench.large_lake", str(lake), str(jobs), str(days)])
    found = {}
    if is_full:
        found["First repair"] = run("repair", "--lake", lake)
    else:
        asyncio.run(count_as_repaired(lake))
    # The day after the last with a submission. Only the long jobs' endings come later.
    right, astray = one_day(large_lake.START + days * 86_400_000_000, jobs // days)
    for partition, events in enumerate((right, astray)):
        asyncio.run(consume(lake, partition, events))
    found["Nightly repair"] = run("repair", "--lake", lake)
    ended = pq.read_table(
        lake / "jobs",
        columns=["submitted_at"],
        filters=pc.field("job_id").isin([event["job_id"] for event in astray]),
    )
    if len(ended) != len(astray) or ended["submitted_at"].null_count:
        raise SystemExit("the repair left jobs wrong")
    found["Repair with nothing new"] = run("repair", "--lake", lake)
    if is_full:
        found["Verify"] = run("verify", "--lake", lake)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.repair")
    parser.add_argument("--jobs", type=int, default=10_000_000)
    parser.add_argument("--days", type=int, default=360)
    parser.add_argument("--full", action="store_true", help="also repair and verify all of it")
    options, rows = parser.parse_args(), []
    for share in (10, 1):
        jobs, days = options.jobs // share, options.days // share
        with tempfile.TemporaryDirectory() as scratch:
            for step, cost in costs(Path(scratch, "lake"), jobs, days, options.full).items():
                rows.append([f"{jobs:,}", f"{days:,}", step, str(cost)])
                print(*rows[-1], sep="; ", flush=True)
    print_table(["Jobs", "Days", "Command", "Cost"], rows)


if __name__ == "__main__":
    main()
