"""Asks a scheduler what has changed, with the commands that its adapter names."""

import asyncio
import math
import os
import signal
import time
from contextlib import closing, suppress
from subprocess import DEVNULL, PIPE

from stream_svc.adapters.kit.base import Adapter, Command, Item, Poll
from stream_svc.errors import ServiceError, SettingsError
from stream_svc.forward import metrics
from stream_svc.forward.metrics import ForwardRecorder
from stream_svc.forward.sources.source import RawInput, Source

FORMATS = {"slurm": "slurm-sacct", "htcondor": "htcondor-ads"}
_SHORTEST_PAUSE_SECONDS, _LONGEST_RETRY_SECONDS = 1, 10
_GIST_CHARACTERS = 300


class Poller(Source):
    """It is asked to `poll` once the adapter has been given what the other sources read."""

    def __init__(
        self,
        name: str,
        adapter: Adapter,
        recorder: ForwardRecorder,
        interval: float,
        timeout: float,
    ) -> None:
        super().__init__(name, recorder)
        self._adapter, self._interval, self._timeout = adapter, interval, timeout
        self._ended_at = self._due_at = -math.inf

    async def read(self) -> list[RawInput]:
        return []

    async def is_due(self, *, others_are_behind: bool) -> bool:
        """In a backlog the queue is ahead of the logs, and would make their events late."""
        if self._adapter.wants_poll and not self.problem:
            pause = min(self._interval, _SHORTEST_PAUSE_SECONDS)
            await asyncio.sleep(max(self._ended_at + pause - time.monotonic(), 0))
            return True
        return not others_are_behind and time.monotonic() >= self._due_at

    async def poll(self, items: list[Item]) -> None:
        """What it adds to the items before it fails, or is cancelled, counts."""
        started = time.monotonic()
        if (steps := self._adapter.poll(time.time_ns() // 1000)) is None:
            raise SettingsError(f"{self.name}: this scheduler cannot be polled")
        try:
            with closing(steps):
                output = None
                while command := await _advance(steps, output, items):
                    output = await self._run(command)
        except ServiceError as error:
            self._failed(str(error))
            self._due_at = time.monotonic() + min(self._interval, _LONGEST_RETRY_SECONDS)
        else:
            self._works()
            self._recorder.set(metrics.LAST_POLL, time.time(), self.name)
            pause = min(self._interval, _SHORTEST_PAUSE_SECONDS)
            self._due_at = max(started + self._interval, time.monotonic() + pause)
        self._ended_at = time.monotonic()

    async def _run(self, command: Command) -> bytes:
        program = command.arguments[0]
        try:
            child = await asyncio.create_subprocess_exec(
                *command.arguments,
                stdin=DEVNULL,
                stdout=PIPE,
                stderr=PIPE,
                env=os.environ | (command.environment or {}),
                start_new_session=True,  # so that a wrapper script's children can be ended too
            )
        except FileNotFoundError:
            raise ServiceError(f"{program} is not installed, or is not on PATH") from None
        except OSError as error:
            raise ServiceError(f"cannot run {program}: {error.strerror}") from None
        try:
            async with asyncio.timeout(self._timeout):
                output, errors = await child.communicate()
        except BaseException as error:
            with suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)
            await asyncio.wait([asyncio.create_task(child.communicate())], timeout=1)
            if isinstance(error, TimeoutError):
                raise ServiceError(
                    f"{program} gave no answer within --poll-timeout ({self._timeout:g} s)"
                ) from None
            raise
        if child.returncode:
            gist = " ".join(errors.decode(errors="replace").split())[:_GIST_CHARACTERS]
            raise ServiceError(f"{program} exited with {child.returncode}: {gist or 'no message'}")
        return output


async def _advance(steps: Poll, output: bytes | None, items: list[Item]) -> Command | None:
    """Gather items up to the next command."""

    def advance() -> Command | None:
        with suppress(StopIteration):
            step = next(steps) if output is None else steps.send(output)
            while not isinstance(step, Command):
                items.append(step)
                step = next(steps)
            return step
        return None

    running = asyncio.ensure_future(asyncio.to_thread(advance))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        await asyncio.wait([running])  # a generator cannot be closed while it runs
        raise
