"""The pauses between attempts at something that keeps failing."""

import asyncio
import math
import random
import time

FIRST_PAUSE_SECONDS = 0.1


class Backoff:
    """Pauses double, with jitter. Make a new one for each thing that is attempted."""

    def __init__(
        self,
        longest_pause_seconds: float,
        patience_seconds: float = math.inf,
        first_pause_seconds: float | None = None,
    ) -> None:
        self._longest, self._deadline = longest_pause_seconds, time.monotonic() + patience_seconds
        self._pause = first_pause_seconds or FIRST_PAUSE_SECONDS
        self.is_outage = False
        """Whether a retry has failed too. One closed connection is no outage."""

    @property
    def is_exhausted(self) -> bool:
        return self.is_outage and time.monotonic() >= self._deadline

    def next_pause_seconds(self) -> float:
        seconds = self._pause * random.uniform(0.5, 1)
        self._pause, self.is_outage = min(self._pause * 2, self._longest), True
        return seconds

    async def pause(self) -> None:
        await asyncio.sleep(self.next_pause_seconds())
