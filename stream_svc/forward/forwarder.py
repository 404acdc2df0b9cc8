"""The forwarder's loop.

Each round reads the sources, polls, and flushes the adapters. Its messages are written to disk as
a pending round, then sent, and only then is the position saved.
"""

import asyncio
import time
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any

import msgspec
import numpy as np

from stream_svc.adapters.kit.base import Item
from stream_svc.codecs import wire
from stream_svc.columnar.arrays import Keys, Mask
from stream_svc.columnar.segments import among
from stream_svc.forward import metrics
from stream_svc.forward.delivery import Delivery, Offsets, fingerprints
from stream_svc.forward.message_builder import MessageBuilder
from stream_svc.forward.metrics import ForwardRecorder
from stream_svc.forward.position import PendingRound, Position, PositionFile, SentFiles
from stream_svc.forward.sources.polling import Poller
from stream_svc.forward.sources.source import Source
from stream_svc.kafka.sender import Message
from stream_svc.logs import log

_PAUSE_SECONDS = 0.2
_STOP_PATIENCE_SECONDS = 3
_REMEMBERED_SOURCES = 1000


class Forwarder:
    def __init__(
        self,
        sources: Sequence[Source],
        builder: MessageBuilder,
        delivery: Delivery,
        file: PositionFile | None,
        position: Position,
        recorder: ForwardRecorder,
        stop: asyncio.Event,
    ) -> None:
        """`position` is the one that the sources and the builder start from."""
        self.sources, self._builder, self._delivery = sources, builder, delivery
        self._file, self.position, self._recorder = file, position, recorder
        self._pending: PendingRound | None = None
        self._saving_seconds = 0.0
        self._stop = stop

    def problems(self) -> list[str]:
        found = [self._delivery.problem, *(source.problem for source in self.sources)]
        return [problem for problem in found if problem]

    async def resume(self, pending: PendingRound) -> None:
        """Finish the round that an earlier process was stopped in."""
        if self._adopt_topic():
            pending = msgspec.structs.replace(pending, offsets={})

        async def send() -> None:
            unsent = await self._delivery.missing(pending.messages, pending.offsets)
            found = len(pending.messages) - len(unsent)
            self._recorder.count(metrics.RECORDS, "already_sent", by=found)
            log.info("finishing an interrupted round", already_sent=found, to_send=len(unsent))
            await self._delivery.send(unsent, pending.offsets)

        self._pending = pending
        await self._finish_round(send())

    async def send_whole_files(
        self, batches: Iterator[list[Message]], versions: dict[str, Any] | None, *, again: bool
    ) -> bool:
        """Send the batches, but for what an earlier call sent, unless `again`. False if stopped.

        The files are remembered by their `versions` or else, at 8 bytes each, by their messages.
        """
        hashes: list[Keys] = [np.empty(0, np.uint64)]

        async def send() -> None:
            earlier = hashes[0] if again else await self._sent_of_whole_files()
            while (messages := await asyncio.to_thread(next, batches, None)) is not None:
                hashes.append(fingerprints(messages))
                unsent = list(compress(messages, ~_were_sent(messages, hashes[-1], earlier)))
                found = len(messages) - len(unsent)
                self._recorder.count(metrics.RECORDS, "already_sent", by=found)
                if unsent:
                    offsets = await self._offsets()
                    if self.position.files_began_at is None:
                        await self._save(self._next_position(files_began_at=offsets))
                    await self._delivery.send(unsent, offsets)

        if not await self._unless_stopped(send(), patience=0):
            return False
        if versions is None:
            packed = np.concatenate(hashes).astype("<u8").tobytes()
            sent = SentFiles(await self._offsets(), packed)
            await self._save(self._next_position(files_began_at=None, files_sent=sent))
        else:
            sources = self.position.sources | versions
            self.position = self._next_position(files_began_at=None, sources=sources)
            await self._save(await asyncio.to_thread(self._current_position))
        return True

    async def run(self, *, follow: bool) -> None:
        """Until stopped, or the sources end; without `follow`, until all are read to their ends."""
        self._adopt_topic()
        while self.sources and not self._stop.is_set():
            await self.step()
            if any(source.is_behind for source in self.sources):
                continue
            if not follow or all(source.has_ended for source in self.sources):
                await self.step(only=())  # an adapter may hold a record until a quiet round
                return
            with suppress(TimeoutError):
                # A large state is saved less often, so that saving stays a small part of the work.
                async with asyncio.timeout(max(_PAUSE_SECONDS, min(4 * self._saving_seconds, 3))):
                    await self._stop.wait()
        if volatile := [source for source in self.sources if source.is_volatile]:
            for source in volatile:
                await source.stop_receiving()
            await self.step(volatile)
            while any(source.is_behind for source in volatile):
                await self.step(volatile)

    async def step(self, only: Sequence[Source] | None = None) -> None:
        """One round. If it is stopped while Kafka is away, the round stays pending on disk."""
        builder, sources = self._builder, self.sources if only is None else only
        inputs = [raw for source in sources for raw in await source.read()]
        items = await asyncio.to_thread(builder.items_of, inputs) if inputs else []
        is_behind = any(source.is_behind for source in self.sources)
        has_polled = await self._poll(sources, items, is_behind)
        is_caught_up = only is None and not (is_behind or any(one.problem for one in sources))
        messages = await asyncio.to_thread(
            builder.flush, items, time.time_ns() // 1000, is_caught_up=is_caught_up
        )
        has_moved = self._source_positions() != self.position.sources
        if messages or items or inputs or has_polled or has_moved:
            await self._commit(messages)
        if not self._pending:
            for source in sources:
                await source.acknowledge()
            self._recorder.set(metrics.LAST_ROUND, time.time())
        self._update_metrics()

    async def _sent_of_whole_files(self) -> Keys:
        known = [np.empty(0, np.uint64)]
        ends = await self._offsets()
        sent = self.position.files_sent
        # A topic that has shrunk was made anew, and has no id to show it.
        if sent and all(ends.get(number, 0) >= end for number, end in sent.ended_at.items()):
            known.append(np.frombuffer(sent.fingerprints, "<u8", len(sent.fingerprints) // 8))
        if (began_at := self.position.files_began_at) is not None:
            known.append(await self._delivery.fingerprints_since(began_at))
        return np.sort(np.concatenate(known))

    async def _offsets(self) -> Offsets:
        offsets = await self._delivery.offsets()
        self._adopt_topic()
        return offsets

    def _adopt_topic(self) -> bool:
        """Note the topic's identity. True if it was recreated since the position was saved."""
        position, now = self.position, self._delivery.identity
        self.position = msgspec.structs.replace(position, identity=now)
        if not position.identity.differs_from(now):
            return False
        log.warning(
            "the topic was made anew: what was sent to the old one and not read from it is lost",
            topic=position.topic,
        )
        if position.files_sent or position.files_began_at is not None:
            self.position.files_sent, self.position.files_began_at = None, {}
        return True

    async def _poll(self, sources: Sequence[Source], items: list[Item], is_behind: bool) -> bool:
        has_polled = False
        for source in sources:
            if isinstance(source, Poller) and await source.is_due(others_are_behind=is_behind):
                has_polled = True
                await self._unless_stopped(source.poll(items), patience=0)
        return has_polled

    async def _commit(self, messages: list[Message]) -> None:
        started = time.monotonic()
        self.position = position = await asyncio.to_thread(self._current_position)
        if earlier := self._pending:
            await self._write_pending(earlier.offsets, earlier.messages + messages)
        elif messages:
            self._saving_seconds = time.monotonic() - started
            offsets = await self._offsets()
            await self._write_pending(offsets, messages)
            await self._finish_round(self._delivery.send(messages, offsets))
        else:
            await self._save(position)
            self._saving_seconds = time.monotonic() - started

    async def _write_pending(self, offsets: dict[int, int], messages: list[Message]) -> None:
        self._pending = PendingRound(offsets=offsets, messages=messages, then=self.position)
        if self._file:
            await asyncio.to_thread(self._file.write_pending, self._pending)

    async def _finish_round(self, sending: Coroutine[Any, Any, None]) -> None:
        if await self._unless_stopped(sending, _STOP_PATIENCE_SECONDS):
            await self._save(self.position)
            self._pending = None
        else:
            log.warning("Kafka has not acknowledged the last round: the next start will send it")

    async def _save(self, position: Position) -> None:
        self.position = position
        if self._file:
            await asyncio.to_thread(self._file.write, position)

    async def _unless_stopped(self, work: Coroutine[Any, Any, None], patience: float) -> bool:
        working, stopped = asyncio.create_task(work), asyncio.create_task(self._stop.wait())
        try:
            await asyncio.wait([working, stopped], return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([working], timeout=patience)
            if is_done := working.done():
                working.result()
            return is_done
        finally:
            working.cancel()
            stopped.cancel()
            await asyncio.wait([working, stopped])

    def _current_position(self) -> Position:
        builder = self._builder
        states = {key: msgspec.Raw(state) for key, state in builder.translator.save().items()}
        return self._next_position(
            sources=self._source_positions(),
            adapters=self.position.adapters | states,
            job_keys=builder.keys.save(),
            since=builder.since.save(),
        )

    def _next_position(self, **changes: Any) -> Position:
        return msgspec.structs.replace(self.position, round=self.position.round + 1, **changes)

    def _source_positions(self) -> dict[str, Any]:
        """Sources of earlier calls are kept too: a source may be left out for a while."""
        ours = {source.key: source.position() for source in self.sources}
        others = [(key, at) for key, at in self.position.sources.items() if key not in ours]
        return dict(others[-_REMEMBERED_SOURCES:]) | ours

    def _update_metrics(self) -> None:
        builder, recorder = self._builder, self._recorder
        recorder.count(metrics.RECORDS, "skipped", by=builder.since.skipped)
        builder.since.skipped = 0
        builder.log_new_remarks()
        recorder.set(metrics.UNMAPPED, builder.translator.report.remarks.skipped)
        recorder.set(metrics.PASSED_OVER, builder.translator.report.remarks.passed_over.total())


def _were_sent(messages: list[Message], hashes: Keys, sorted_earlier: Keys) -> Mask:
    """`hashes` are the messages' own fingerprints. An event's changes when it gains a field."""
    found = among(hashes, sorted_earlier)
    if len(sorted_earlier):
        for index in np.flatnonzero(~found).tolist():
            key, value = messages[index]
            if olds := [Message(key, old) for old in wire.earlier_encodings(value)]:
                found[index] = among(fingerprints(olds), sorted_earlier).any()
    return found
