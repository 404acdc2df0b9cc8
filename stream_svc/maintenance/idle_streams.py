"""Rewrites the state of the streams that no replica reads, so that erased names leave it now."""

from collections import Counter
from contextlib import suppress

from stream_svc.corrections.replay import FOR_EVER
from stream_svc.engine.rules import Rules
from stream_svc.errors import FencedError
from stream_svc.lake.amendments import Amendments
from stream_svc.lake.flush import Flush
from stream_svc.lake.format import INGEST_STREAM
from stream_svc.lake.listing import newest_commits
from stream_svc.lake.store import Store
from stream_svc.lake.writer import StreamWriter


async def amend_idle_streams(store: Store) -> None:
    amendments = await Amendments().newest(store)
    for stream, commit in (await newest_commits(store)).items():
        if stream == INGEST_STREAM or commit.progress.closed:
            with suppress(FencedError):  # whoever took it over amends it
                await _amend(StreamWriter(store, stream), amendments)


async def _amend(writer: StreamWriter, amendments: Amendments) -> None:
    await writer.claim()
    no_thresholds = (0.0, 0.0, 0.0)  # it applies no event
    engine = await writer.load_engine(Rules(1, FOR_EVER, FOR_EVER, no_thresholds, no_thresholds))
    engine.amend(amendments.waiting_for(writer.stream, writer.last.corrections))
    flush = Flush(
        *({}, Counter(), engine.checkpoint(everything=True), True, writer.last.progress),
        side_state=writer.without_adapters_state(),
        corrections=amendments.correction.seq,
    )
    await writer.write(flush)
    await writer.clean()
