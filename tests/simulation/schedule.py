"""One schedule: writers, rewrites, readers and verify at once, and what must then hold."""

import asyncio
from unittest.mock import patch

from stream_svc.corrections import changes
from stream_svc.corrections.attempts import correct
from stream_svc.errors import FencedError
from stream_svc.lake import commit_log, flush, writer
from stream_svc.lake import format as fmt
from stream_svc.lake.findings import FindingKind
from stream_svc.lake.listing import newest_commits, table_files
from stream_svc.lake.rewrite_log import finish_interrupted, newest_correction
from stream_svc.lake.store import Store
from stream_svc.lake.table_reader import read_rows
from stream_svc.model.tables import REJECTS
from tests.simulation.clock import run_in_simulated_time
from tests.simulation.corrections import RECORDS, Plan, globbed, rows_in, rows_of
from tests.simulation.world import Connection, World
from tests.support.maintenance import compact, verify
from tests.support.memory_store import MemoryStore
from tests.support.toy_stream import follow

_MOST_PROCESSES = 25
_CORRECTED_SHARE = 0.5
_TWO_PIECES_BYTES = 2**16
_BUNDLE_BYTES = (2**18, 0)  # the second gives deltas


def run_schedule(seed, forced=None):
    """Return its world, whose `violations` should be empty."""
    world = World(seed, forced)
    # Small enough that a frozen writer sleeps through the cleaning of its commit's number.
    with (
        patch.multiple(commit_log, COMMITS_KEPT=2, FILES_PER_MANIFEST=3),
        patch.object(writer, "_CLEAN_EVERY_COMMITS", 2),
        patch.object(flush, "_BUNDLE_BYTES", _BUNDLE_BYTES[seed % len(_BUNDLE_BYTES)]),
        patch.object(changes, "_FILE_BYTES", world.rng.choice([_TWO_PIECES_BYTES, 2**30])),
    ):
        run_in_simulated_time(Schedule(world, is_forced=bool(forced)).run(), seed)
    return world


class Schedule:
    def __init__(self, world, is_forced):
        self._world, self._rng, self._processes = world, world.rng, []
        self._corrections_met = 0
        self._is_corrected = is_forced or self._rng.random() < _CORRECTED_SHARE

    async def run(self):
        world = self._world
        world.on_rewrite = self._meet_a_correction
        for partition in range(len(RECORDS)):
            self._start(lambda store, p=partition: self._write(store, p), delay=0)
        roles = [self._compact, finish_interrupted, self._verify]
        if self._is_corrected:
            roles += [self._correct, self._correct]
        else:
            roles += [self._compact, self._rng.choice([self._read, self._query])]
        for role in roles:
            self._start(role, delay=self._rng.uniform(0.1, 1.5 + 20 * world.fault_rate))
        while running := [task for task in self._processes + world.in_flight if not task.done()]:
            await asyncio.wait(running)
        await self._guarded(self._in_the_end(MemoryStore(world.objects)))

    def _meet_a_correction(self):
        """It takes only a moment, which a reader would seldom hit by chance."""
        if (count := len(self._world.plans.committed())) > self._corrections_met:
            self._corrections_met = count
            self._start(self._query, delay=10 ** self._rng.uniform(-3, -0.5))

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

    async def _correct(self, store):
        plans, numbers = self._world.plans, []
        work_out = plans.expire if self._rng.random() < 0.2 else plans.remove_and_move

        async def plan(changes):
            numbers.append(await work_out(changes))

        try:
            await correct(store, plan)
            due = numbers[-1:]
        except FencedError:
            due = []
            self._world.tally["given up"] += 1
        assert [n for n in plans.committed() if n in numbers] == due, "a corrector was misled"

    async def _read(self, store):
        """As the commands do that compare with the lake. It is exact only between corrections."""
        commits = await newest_commits(MemoryStore(self._world.objects))
        batches = read_rows(store, REJECTS, REJECTS.schema.names, lambda _: True)
        self._check([row async for batch in batches for row in rows_of(batch)], commits, ())

    async def _query(self, store):
        while not await self._read_a_snapshot(store):
            self._world.tally["moved"] += 1

    async def _read_a_snapshot(self, store):
        """The calls of query/snapshot.py, whose threads cannot run in simulated time."""
        correction = await newest_correction(store)
        commits = await newest_commits(store)

        async def keys():
            files = await table_files(
                store, REJECTS.name, commits=commits, pending=correction.intents
            )
            if (await newest_correction(store, correction)).seq != correction.seq:
                return None
            origins = {file.key: fmt.origin_of(file.key) for file in files}
            return [
                k for k, (s, seq) in origins.items() if s not in commits or seq <= commits[s].seq
            ]

        if (listed := await keys()) is None:
            return False
        if None in (contents := [await store.get(key) for key in listed]):
            assert set(listed) - set(await keys() or ()), "a file is missing, and has not moved"
            return False
        self._check([row for data in contents for row in rows_in(data)], commits, correction.undone)
        self._world.tally["read mid-correction"] += bool(correction.intents)
        return True

    def _check(self, rows, commits, corrections):
        allowed, required = self._world.plans.outcome(corrections)
        counts = {
            fmt.kafka_partition(s)[1]: c.records.get("rejected", 0) for s, c in commits.items()
        }
        due = {row for row in required if row.offset < counts.get(row.partition, 0)}
        assert len(rows) == len({row[:2] for row in rows}), "the reader has a row twice"
        assert allowed.issuperset(rows), "the reader has a row of another moment"
        assert due.issubset(rows), "the reader lacks a committed row"

    async def _verify(self, store):
        verdict = await verify(store, with_jobs=False)
        assert verdict.counts.keys() <= {FindingKind.UNFINISHED}, verdict.findings

    async def _in_the_end(self, store):
        """With no more faults, a replica and a finisher must make the glob exact."""
        plans, tally = self._world.plans, self._world.tally
        for partition, count in enumerate(RECORDS):
            await follow(store, partition, count)
        await finish_interrupted(store)
        rows = sorted(globbed(store.objects))
        self._check(rows, await newest_commits(store), plans.committed())
        tally["merges"] = sum("/compaction/rejects/" in key for key in store.objects)
        tally["corrections"] = len(plans.committed())

        async def change_nothing(changes):
            plans.sign(changes, Plan())

        # Until there is a later correction, a staged file may be that of one that is at work.
        if await store.list(fmt.MERGES_STAGED_FOLDER) and self._is_corrected:
            await correct(store, change_nothing)
        await compact(store)
        assert sorted(globbed(store.objects)) == rows, "the merged rows are not exact"
        days = {row.day for row in rows}
        assert len(await store.list(REJECTS.name)) == len(days), "a date has more than one file"
        parquet = [key for key, data in store.objects.items() if data.startswith(b"PAR1")]
        assert not (staged := [key for key in parquet if key.startswith("_meta/")]), staged
        verdict = await verify(store, with_jobs=False)
        assert not verdict.findings and not verdict.without_checksum, verdict
