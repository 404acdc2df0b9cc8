"""Commits a stream's flushes in the background, one at a time, while its engine goes on."""

import asyncio
from collections.abc import Awaitable, Callable

from stream_svc.lake.flush import Flush
from stream_svc.lake.writer import StreamWriter
from stream_svc.metrics import catalog
from stream_svc.metrics.recorder import Recorder


class Flusher:
    """Call `finish` between one `start` and the next, and `aclose` at the end."""

    def __init__(
        self,
        writer: StreamWriter,
        recorder: Recorder,
        on_commit: Callable[[Flush], Awaitable[object]],
    ) -> None:
        self.writer, self._recorder, self._on_commit = writer, recorder, on_commit
        self.task: asyncio.Task[None] | None = None
        """The flush that has been started, until `finish` has seen it succeed."""

    def start(
        self, flush: Flush | asyncio.Future[Flush], *, in_a_backlog: bool = False
    ) -> asyncio.Task[None]:
        """Begin to write it. It is a future if another thread is still taking the checkpoint."""
        self.task = asyncio.create_task(self._write(flush, in_a_backlog))
        return self.task

    async def finish(self) -> None:
        """Wait until the flush, if there is one, is committed. If it failed, raise its error."""
        if self.task:
            await self.task
            self.task = None

    async def aclose(self) -> None:
        """Abandon the flush, if there is one."""
        if self.task:
            self.task.cancel()
            await asyncio.gather(self.task, return_exceptions=True)

    async def _write(self, pending: Flush | asyncio.Future[Flush], in_a_backlog: bool) -> None:
        flush = pending if isinstance(pending, Flush) else await pending
        await self.writer.write(flush, in_a_backlog=in_a_backlog)
        for table, rows in flush.row_counts().items():
            self._recorder.count(catalog.ROWS_COMMITTED, table, by=rows)
        await self._on_commit(flush)
