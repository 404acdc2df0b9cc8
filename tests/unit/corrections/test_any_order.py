"""However a history is split, ordered and keyed, the lake ends up as one import of it would."""

import itertools
import os
import random
from functools import cached_property

import pytest

from tests.support import corrections as lake
from tests.support.events import T0, event
from tests.support.maintenance import compact, verify
from tests.support.memory_store import MemoryStore
from tests.support.oracle import SECOND, Oracle
from tests.unit.engine.test_engine_equals_oracle import random_arrivals

SEEDS = range(int(os.environ.get("CORRECTION_SEEDS", "12")))


class OfAReplay(Oracle):
    """A start more than an hour after its id's ending is of a new job, first seen just before.

    So is the start of a task that ended before its job's id was used again.
    """

    def _apply(self, event, arrival):
        ids = event["cluster"], event["job_id"]
        known, reused_at = self.jobs.get((*ids, event.get("task_id"))), self._reused_at
        if known and not known.is_open:
            is_a_start = event["event"] in ("leased", "starting", "running")
            if "task_id" in event:
                is_new = is_a_start and known.last["time"] < reused_at.get(ids, 0)
            else:
                is_new = is_a_start and event["time"] > known.last["time"] + self.dedup
                if is_new or event["event"] == "submitted":
                    reused_at[ids] = event["time"]
            if is_new:
                seen = {"event": "leased", "from_snapshot": "leased", "time": event["time"] - 1}
                super()._apply(known.ids | seen, arrival)
                self.tables["events"].pop()
        super()._apply(event, arrival)

    @cached_property
    def _reused_at(self):
        return {}


def history(rng):
    """Over several dates. No two events share a time, so that only one order is right.

    Nor are they so close that two sources' events would be taken for twins.
    """
    arrivals = random_arrivals(rng, rng.randint(5, 90), rng.choice([1, 3, 9]), rng.choice([0, 0.2]))
    ordered = sorted((one for one, _ in arrivals), key=lambda one: one["time"])
    step = rng.choice([6, 900, 9000]) * SECOND
    return [one | {"time": T0 * SECOND + place * step} for place, one in enumerate(ordered)]


def deliveries(rng, events):
    """Parts of it in any order, with some events in several."""
    sent = events + rng.choices(events, k=rng.choice([0, 5]))
    if rng.random() < 0.5:
        rng.shuffle(sent)
    cuts = sorted(rng.choices(range(len(sent)), k=rng.randint(1, 5)))
    parts = [sent[start:end] for start, end in itertools.pairwise([0, *cuts, len(sent)])]
    return rng.sample(parts, len(parts)) if rng.random() < 0.5 else parts


@pytest.mark.parametrize("seed", SEEDS)
async def test_after_a_repair_it_equals_the_oracle(seed):
    rng, store = random.Random(seed), MemoryStore()
    events = history(rng)
    for number, part in enumerate(deliveries(rng, events)):
        way, at = rng.choice(["import", "no key", "no key", "topics"]), number * 7200
        if way == "import":
            await lake.ingest(store, part, at=at)
        elif way == "topics":
            await lake.consume(store, 0, [one for one in part if "task_id" not in one], at=at)
            await lake.consume(
                store, 0, [one for one in part if "task_id" in one], at=at, topic="u"
            )
        else:
            for partition in range(2):
                await lake.consume(store, partition, part[partition::2], at=at)
        if between := rng.choice([None, None, lake.repair, compact]):
            await between(store)
    await lake.repair(store)
    await lake.assert_store_equals(store, OfAReplay.of_one_arrival(events))
    report = await verify(store)
    assert (report.findings, report.warnings) == ([], [])
    objects = dict(store.objects)
    assert (await lake.repair(store)).checked == 0
    assert (await lake.repair(store, "2000-01-01")).changed == 0
    assert {key: data for key, data in store.objects.items() if "/index/" not in key} == {
        key: data for key, data in objects.items() if "/index/" not in key
    }


@pytest.mark.parametrize("seed", SEEDS)
async def test_imports_need_no_repair_and_any_one_can_be_undone(seed):
    rng, store = random.Random(seed), MemoryStore()
    events = history(rng)
    parts = deliveries(rng, events)
    ids = [
        (await lake.ingest(store, part, at=n * 40 * lake.DAY)).id for n, part in enumerate(parts)
    ]
    await lake.assert_store_equals(store, OfAReplay.of_one_arrival(events))
    undone = rng.randrange(len(parts))
    await lake.undo_import(store, ids[undone])
    earlier = [one for part in parts[:undone] for one in part]
    left = [one for one in events if one in earlier or one not in parts[undone]]
    await lake.assert_store_equals(store, OfAReplay.of_one_arrival(left))
    await lake.ingest(store, parts[undone])
    await lake.assert_store_equals(store, OfAReplay.of_one_arrival(events))
    assert not (await verify(store)).findings


@pytest.mark.parametrize("seed", range(6))
async def test_events_of_one_instant_from_different_partitions_apply_in_the_natural_order(seed):
    events = [
        *(event(name, 0, cpu=2.0) for name in ("submitted", "leased", "starting", "running")),
        *(event(name, 3600) for name in ("preempted", "leased", "running")),
        *(event(name, 5400) for name in ("suspended", "resumed")),
        event("succeeded", 7200),
    ]
    store = MemoryStore()
    for partition, one in enumerate(random.Random(seed).sample(events, len(events))):
        await lake.consume(store, partition, [one])
    await lake.repair(store)
    await lake.assert_store_equals(store, OfAReplay.of_one_arrival(events))
