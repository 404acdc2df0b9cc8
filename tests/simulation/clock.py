"""An event loop on which time passes only when every task waits, so that a seed decides all."""

import asyncio
import random
import selectors
from contextlib import ExitStack
from unittest.mock import patch


class _Timeless(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits for another"
        self.now += timeout
        return []


def run_in_simulated_time(main, seed):
    selector = _Timeless()
    loop = asyncio.SelectorEventLoop(selector)
    rng = random.Random(seed)

    async def without_a_thread(work, *arguments):
        return work(*arguments)

    stand_ins = {
        "time.time": lambda: 1e9 + selector.now,
        "time.monotonic": lambda: selector.now,
        "random.uniform": rng.uniform,
        "secrets.token_hex": lambda size: rng.randbytes(size).hex(),
        "asyncio.to_thread": without_a_thread,
    }
    with ExitStack() as stack:
        for name, stand_in in stand_ins.items():
            stack.enter_context(patch(name, stand_in))
        return stack.enter_context(asyncio.Runner(loop_factory=lambda: loop)).run(main)
