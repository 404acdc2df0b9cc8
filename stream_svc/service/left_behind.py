"""Closes the streams that a new incarnation has left behind.

Their topic is gone, so the reorder buffer is the only copy of the events in it.
"""

from msgspec.structs import replace

from stream_svc.lake.commit_log import CommitLog
from stream_svc.lake.format import Binding, Commit
from stream_svc.lake.listing import stream_names
from stream_svc.lake.store import Store, in_parallel
from stream_svc.lake.writer import StreamWriter
from stream_svc.logs import log
from stream_svc.service.operator_pool import OperatorPool
from stream_svc.settings.commands import RunSettings
from stream_svc.stream.operator import rules_of


async def close_left_behind(
    binding: Binding, store: Store, pool: OperatorPool, settings: RunSettings
) -> None:
    """It commits as any writer does, so it may be killed, be repeated or raise FencedError."""
    if binding.incarnation == 1:
        return
    streams = [name for name in await stream_names(store) if binding.has_left(name)]
    commits = await in_parallel(lambda name: CommitLog(store, name).peek(), streams)
    for stream, commit in zip(streams, commits, strict=True):
        if _is_unfinished(commit):
            await _close(StreamWriter(store, stream, pool.encoder), pool, settings)


def _is_unfinished(commit: Commit) -> bool:
    """A replica that slept through the new binding can still claim a closed stream once."""
    has_buffered = any(file.part == "held" for file in commit.state)
    return bool(commit.seq) and (has_buffered or not commit.progress.closed)


async def _close(writer: StreamWriter, pool: OperatorPool, settings: RunSettings) -> None:
    await writer.claim()
    engine = await writer.load_engine(rules_of(settings, settings.reorder_window))
    operator = pool.new_operator(engine, await writer.reader.side_state())
    buffered = len(engine.reorder_buffer)

    async def commit(*, closed: bool) -> None:
        position = replace(writer.last.progress, closed=closed)
        flush = await pool.compute(
            lambda: operator.checkpoint(
                position, snapshot=writer.wants_snapshot(), remember_bytes=settings.memory_budget
            )
        )
        await writer.write(flush)

    while len(engine.reorder_buffer):
        await pool.compute(lambda: operator.apply(len(engine.reorder_buffer)))
        await commit(closed=False)
    # The mark has a commit of its own: no later claim will come to publish that commit's files.
    await commit(closed=True)
    log.warning(
        "closed a stream of an earlier incarnation",
        stream=writer.stream,
        events_applied=buffered,
        open_jobs_left=engine.state.open_count,
    )
