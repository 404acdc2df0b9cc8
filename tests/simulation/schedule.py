"""One schedule: writers, compactions, a reader and verify at once, and what must then hold."""

import asyncio
from unittest.mock import patch

from stream_svc.errors import FencedError
from stream_svc.lake import commit_log, writer
from stream_svc.lake.findings import FindingKind
from stream_svc.lake.listing import newest_commits
from stream_svc.lake.rewrite_log import finish_interrupted
from stream_svc.lake.store import Store
from stream_svc.lake.table_reader import read_rows
from stream_svc.model.tables import REJECTS
from tests.simulation.clock import run_in_simulated_time
from tests.simulation.world import Connection, World
from tests.support.maintenance import compact, verify
from tests.support.memory_store import MemoryStore
from tests.support.toy_stream import expected_rows, follow, globbed, rows_of

RECORDS = (12, 4)
"""By partition. The second is soon quiet, so its newest commit's files get merged."""
EXPECTED = [row for number, count in enumerate(RECORDS) for row in expected_rows(number, count)]
_MOST_PROCESSES = 25


def run_schedule(seed, forced=None):
    """Return its world, whose `violations` should be empty."""
    world = World(seed, forced)
    # Small enough that a frozen writer sleeps through the cleaning of its commit's number.
    with (
        patch.multiple(commit_log, COMMITS_KEPT=2, FILES_PER_MANIFEST=3),
        patch.object(writer, "_CLEAN_EVERY_COMMITS", 2),
    ):
        run_in_simulated_time(Schedule(world).run(), seed)
    return world


class Schedule:
    def __init__(self, world):
        self._world, self._rng, self._processes = world, world.rng, []

    async def run(self):
        world = self._world
        for partition in range(len(RECORDS)):
            self._start(lambda store, p=partition: self._write(store, p), delay=0)
        for role in (self._compact, self._compact, finish_interrupted, self._read, self._verify):
            self._start(role, delay=self._rng.uniform(0.1, 1.5 + 20 * world.fault_rate))
        while running := [task for task in self._processes + world.in_flight if not task.done()]:
            await asyncio.wait(running)
        await self._guarded(self._in_the_end(MemoryStore(world.objects)))

    def _start(self, role, delay):
        """A process that is killed or frozen is replaced. The frozen one wakes later."""

        async def process():
            await asyncio.sleep(delay)
            store = Store(Connection(self._world, on_kill, replace), lambda _: None)
            await self._guarded(role(store))

        def replace():
            if len(self._processes) < _MOST_PROCESSES:
                self._start(role, delay=self._rng.uniform(0, 0.2))

        def on_kill():
            if task.cancel():
                replace()

        self._processes.append(task := asyncio.create_task(process()))

    async def _guarded(self, work):
        try:
            await work
        except Exception as error:  # a halt too: nothing here damages the lake
            self._world.violations.append(repr(error))

    async def _write(self, store, partition):
        while True:
            try:
                await follow(store, partition, RECORDS[partition], lambda: self._rng.randint(1, 3))
                return
            except FencedError:
                self._world.tally["fenced"] += 1
                if self._rng.random() < 0.7:  # or Kafka tells it that it is still the owner
                    return

    async def _compact(self, store):
        older_than, memory = self._rng.choice([0, 0, 0.3]), self._rng.choice([400_000, 2**30])
        done = await compact(store, older_than, memory)
        assert not done.left_alone, done.left_alone

    async def _read(self, store):
        commits = await newest_commits(MemoryStore(self._world.objects))
        batches = read_rows(store, REJECTS, REJECTS.schema.names, lambda _: True)
        rows = sorted([row async for batch in batches for row in rows_of(batch)])
        assert len(rows) == len(set(rows)), "the reader has a row twice"
        for stream, commit in commits.items():
            partition = int(stream.split("-p")[1][0])
            committed = expected_rows(partition, commit.records.get("rejected", 0))
            assert set(committed) <= set(rows), "the reader lacks a committed row"

    async def _verify(self, store):
        verdict = await verify(store)
        assert verdict.counts.keys() <= {FindingKind.UNFINISHED}, verdict.findings

    async def _in_the_end(self, store):
        """With no more faults, a replica alone must make the glob exact."""
        for partition, count in enumerate(RECORDS):
            await follow(store, partition, count)
        await finish_interrupted(store)
        assert globbed(store.objects) == EXPECTED, "the rows are not exact"
        self._world.tally["merges"] = sum("/compaction/rejects/" in key for key in store.objects)
        await compact(store)
        assert globbed(store.objects) == EXPECTED, "the merged rows are not exact"
        assert len(await store.list(REJECTS.name)) == 2, "a date has more than one file"
        verdict = await verify(store)
        assert not verdict.findings and not verdict.without_checksum, verdict
