"""The store that all processes share, and the faults that befall their calls to it."""

import asyncio
import random
from collections import Counter

from stream_svc.errors import UnavailableError
from stream_svc.lake import format as fmt
from tests.simulation.corrections import Plans, globbed, rows_in
from tests.support.memory_store import MemoryStore

STOPS = ("kill before", "kill after", "freeze before", "freeze after")
LIES = ("false success", "false conflict")
"""A write has no effect, and is answered as if it had, or as if its key existed."""
FAULTS = (*STOPS, *LIES, "lost request", "lost answer", "repeated", "delayed")


class World:
    def __init__(self, seed, forced=None):
        """`forced` is a call's number and a fault: then that is the only one."""
        self.rng, self._forced = random.Random(seed), forced
        # Each schedule has its own weather, as some bugs need many faults and some need calm.
        self._kinds = self.rng.sample(FAULTS, self.rng.randint(2, len(FAULTS)))
        self.fault_rate = 0 if forced else self.rng.choice([0.02, 0.05, 0.1, 0.15])
        self.objects, self.violations, self.tally = {}, [], Counter()
        self.in_flight, self.plans = [], Plans(self.rng, self.objects)
        self.on_rewrite = lambda: None

    def next_fault(self):
        fault = self.rng.choice(self._kinds) if self.rng.random() < self.fault_rate else None
        if self._forced and self._forced[0] == self.tally["calls"]:
            fault = self._forced[1]
        self.tally.update(filter(None, ["calls", fault]))
        return fault

    def a_while(self):
        """From the time of a few calls to that of a whole schedule."""
        return 10 ** self.rng.uniform(-1.5, 1.2)

    def check_the_glob(self, new_key):
        allowed, _ = self.plans.outcome(self.plans.committed())
        if not allowed.issuperset(rows_in(self.objects[new_key])):
            self.violations.append("a removed row has come back")
        rows = [row[:2] for row in globbed(self.objects)]
        if len(rows) != len(set(rows)):
            self.violations.append("a glob has a row twice")


class Connection(MemoryStore):
    """One process's way to the store."""

    def __init__(self, world, on_kill, on_freeze):
        super().__init__(world.objects)
        self._world, self._on_kill, self._on_freeze = world, on_kill, on_freeze
        self._awake, self._is_dead = asyncio.Event(), False
        self._awake.set()

    async def list(self, folder):
        """In two pages, between which the folder may change."""
        first = await super().list(folder)
        if not first or self._world.rng.random() < 0.8:
            return first
        last_of_page = self._world.rng.choice(first)
        second = [key for key in await super().list(folder) if key > last_of_page]
        return [key for key in first if key <= last_of_page] + second

    async def _call(self, call, key, effect):
        def land():
            is_new = key not in self.objects
            result = effect()
            if call == "copy" and result and is_new:
                self._world.check_the_glob(key)
            if call == "create" and is_new and key.startswith(fmt.REWRITES_FOLDER):
                self._world.on_rewrite()
            return result

        world, fault = self._world, self._world.next_fault()
        await self._stop_if(fault, "before")
        await asyncio.sleep(world.rng.expovariate(100))
        if fault == "delayed":
            world.in_flight.append(asyncio.create_task(_after(world.a_while(), land)))
        if fault in ("lost request", "delayed"):
            raise UnavailableError(fault)
        if fault in LIES and call in ("create", "copy", "delete"):
            return fault == "false success"
        if fault == "repeated":
            land()
        result = land()
        await self._stop_if(fault, "after")
        if fault == "lost answer":
            raise UnavailableError(fault)
        return result

    async def _stop_if(self, fault, moment):
        if fault == f"kill {moment}":
            self._is_dead = True
            self._on_kill()
        elif fault == f"freeze {moment}" and self._awake.is_set():
            self._awake.clear()
            asyncio.get_running_loop().call_later(self._world.a_while(), self._awake.set)
            self._on_freeze()
        if self._is_dead:
            raise asyncio.CancelledError
        await self._awake.wait()


async def _after(seconds, action):
    await asyncio.sleep(seconds)
    action()
