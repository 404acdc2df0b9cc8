"""Reads other Kafka topics, with their partitions merged by timestamp."""

import asyncio
import heapq
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, cast

import msgspec
import pyarrow as pa
from aiokafka import TopicPartition

from stream_svc.adapters.events import Events
from stream_svc.adapters.kit.base import Translated
from stream_svc.adapters.translator import Translator
from stream_svc.codecs.context import KafkaRecord
from stream_svc.codecs.framing import HEADER_BYTES, REGISTRY_MAGICS, frame
from stream_svc.errors import ServiceError, UnavailableError
from stream_svc.files.opening import HEAD_BYTES
from stream_svc.forward import metrics
from stream_svc.forward.metrics import ForwardRecorder
from stream_svc.forward.sources.source import (
    ROUND_BYTES,
    ROUND_MESSAGES,
    RawInput,
    Source,
    message_piece,
)
from stream_svc.kafka.connection import Brokers
from stream_svc.kafka.reader import Reader
from stream_svc.kafka.registry import Registry
from stream_svc.kafka.schema_header import Headers, schema_id_of
from stream_svc.kafka.writer_schemas import SchemaAwaitedError, WriterSchemas
from stream_svc.logs import log
from stream_svc.model.event import Reject
from stream_svc.model.topic_identity import TopicIdentity

_FETCH_PATIENCE_SECONDS, _RETRY_SECONDS = 10, 2
_REMEMBERED_REASONS = 200_000
_LONGEST_HEADER = max(HEADER_BYTES.values())


class _TopicsPosition(msgspec.Struct):
    offsets: dict[str, dict[int, int]] = {}
    """The next to read, by topic and partition."""
    formats: dict[str, str] = {}
    identities: dict[str, TopicIdentity] = {}


class TopicSource(Source):
    def __init__(
        self,
        name: str,
        brokers: Brokers,
        topics: tuple[str, ...],
        formats: "MessageFormats",
        recorder: ForwardRecorder,
        *,
        follow: bool,
    ) -> None:
        super().__init__(name, recorder)
        self.key = name.rpartition("/")[0] + "/"  # the cluster, so that topics can be added
        self.reader, self.topics = Reader(brokers, topics, committed_only=True), topics
        self._formats, self._follow = formats, follow
        self._next: dict[TopicPartition, int] = {}
        self._fetched: dict[TopicPartition, tuple[deque[Any], int]] = {}
        """Records not yet given, and the offset after them."""
        self._ends: dict[TopicPartition, int] = {}
        self.identities: dict[str, TopicIdentity] = {}
        """Of the topics whose offsets `_next` has."""
        self._retry_at = 0.0

    async def open(self, saved: Any) -> None:
        position = msgspec.convert(saved or {}, _TopicsPosition, str_keys=True)
        self._formats.of_topic, self.identities = position.formats, position.identities
        self._next = {
            TopicPartition(topic, number): offset
            for topic, offsets in position.offsets.items()
            for number, offset in offsets.items()
        }
        await self._check_range()

    async def read(self) -> list[RawInput]:
        self.is_behind = False
        if time.monotonic() < self._retry_at:
            return []
        try:
            if self.problem or (self._follow and not await self._ends_moved_on()):
                await self._check_range()
            await self._fetch()
            await self._formats.fetch_schemas(r for rs, _ in self._fetched.values() for r in rs)
        except UnavailableError as error:
            self._failed(str(error))
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            if isinstance(error, SchemaAwaitedError) and not self._follow:  # or it would end here
                self.is_behind, self._retry_at = True, 0.0
                await asyncio.sleep(_RETRY_SECONDS)
            return []
        self._works()
        inputs = [self._raw_input(tp, record) for tp, record in self._merged()]
        lag = sum(max(end - self._next[tp], 0) for tp, end in self._ends.items())
        self._recorder.set(metrics.LAG_RECORDS, lag, self.name)
        self.is_behind = lag > 0
        return inputs

    def position(self) -> Any:
        offsets: dict[str, dict[int, int]] = {}
        for (topic, number), offset in sorted(self._next.items()):
            offsets.setdefault(topic, {})[number] = offset
        position = _TopicsPosition(offsets, self._formats.of_topic, self.identities)
        return msgspec.to_builtins(position, str_keys=True)

    async def close(self) -> None:
        await self.reader.close()

    async def _ends_moved_on(self) -> bool:
        """False if a topic was replaced, or a partition is new or has shrunk."""
        if any(now != self.identities[t] for t, now in (await self.reader.identities()).items()):
            return False
        self._ends = await self.reader.ends()
        return all(0 <= self._next.get(tp, -1) <= end for tp, end in self._ends.items())

    async def _check_range(self) -> None:
        identities = await self.reader.identities()
        ends, beginnings = await self.reader.ends(), await self.reader.beginnings()
        self._fetched.clear()
        for topic, now in identities.items():
            if self._was_replaced(topic, now, ends):
                log.warning("a source topic was made anew: reading from its start", topic=topic)
                self._recorder.count(metrics.SOURCE_GAPS, self.name)
                self._next = {tp: at for tp, at in self._next.items() if tp.topic != topic}
        self.identities = self.identities | identities
        for tp, end in ends.items():
            first = beginnings[tp]
            if not first <= (offset := self._next.setdefault(tp, first)) <= end:
                cause = "has deleted unread records" if offset < first else "was cut"
                details = {"topic": tp.topic, "partition": tp.partition, "offset": offset}
                log.warning(f"a source topic {cause}: reading from its start", **details)
                self._recorder.count(metrics.SOURCE_GAPS, self.name)
                self._next[tp] = first
        self._ends = ends

    def _was_replaced(
        self, topic: str, now: TopicIdentity, ends: dict[TopicPartition, int]
    ) -> bool:
        """With no id to go by, one partition that is gone or has shrunk speaks for them all."""
        was = self.identities.get(topic, TopicIdentity())
        shrunk = (at > ends.get(p, -1) for p, at in self._next.items() if p.topic == topic)
        return was.differs_from(now) or (not was.is_surely(now) and any(shrunk))

    async def _fetch(self) -> None:
        """Until every partition that has more has its next record here, to be compared."""
        deadline = time.monotonic() + _FETCH_PATIENCE_SECONDS
        while starts := {
            tp: self._next[tp]
            for tp, end in self._ends.items()
            if tp not in self._fetched and self._next[tp] < end
        }:
            if time.monotonic() > deadline:
                topic, number = next(iter(starts))
                raise UnavailableError(f"partition {number} of {topic!r} gives no records")
            fetched = await self.reader.fetch(starts)
            await self.reader.confirm(starts)
            for tp, (records, following) in fetched.items():
                if records:
                    self._fetched[tp] = deque(records), following
                elif following > self._next[tp]:
                    self._next[tp] = following
                    deadline = time.monotonic() + _FETCH_PATIENCE_SECONDS

    def _merged(self) -> Iterator[tuple[TopicPartition, Any]]:
        """Only up to the known ends: beyond its own, another partition may have earlier records."""
        heads = [
            (records[0].timestamp, tp)
            for tp, (records, _) in self._fetched.items()
            if self._has_more(tp)
        ]
        heapq.heapify(heads)
        count = size = 0
        while heads and count < ROUND_MESSAGES and size < ROUND_BYTES:
            _, tp = heapq.heappop(heads)
            records, following = self._fetched[tp]
            record = records.popleft()
            count, size = count + 1, size + len(record.value or b"")
            yield tp, record
            if not records:
                self._next[tp] = following
                del self._fetched[tp]
                if following < self._ends[tp]:
                    return
            elif self._has_more(tp):
                heapq.heappush(heads, (records[0].timestamp, tp))

    def _has_more(self, tp: TopicPartition) -> bool:
        self._next[tp] = self._fetched[tp][0][0].offset
        return self._next[tp] < self._ends[tp]

    def _raw_input(self, tp: TopicPartition, record: Any) -> RawInput:
        name = f"{tp.topic}/{tp.partition}:{record.offset}"
        sent_at = record.timestamp * 1000 if record.timestamp > 0 else time.time_ns() // 1000
        return self._formats.raw_input(
            tp.topic, name, record.value, sent_at, record.headers, record.key
        )


class MessageFormats:
    """Finds the format of a topic's messages, and the writer schemas of those in Avro."""

    def __init__(
        self,
        translator: Translator,
        format: str | None,
        registry: Registry | None,
        wait_seconds: float,
    ) -> None:
        self._translator, self._format = translator, format
        self._takes_events = format in (None, "events")
        self._schemas = None
        if registry:
            self._schemas = WriterSchemas(registry, self._events.message_decoder, wait_seconds)
        self._no_schema: dict[str, dict[bytes, str]] = defaultdict(dict)
        """By topic, for the records in hand, across retries."""
        self.of_topic: dict[str, str] = {}
        """The last that was detected, but for `events`, which takes any JSON."""

    async def fetch_schemas(self, records: Iterable[Any]) -> None:
        """For aiokafka's records. Raises UnavailableError if they must wait for the registry."""
        if not self._schemas:
            return
        by_topic: dict[str, list[tuple[bytes, bytes | None]]] = defaultdict(list)
        for record in records:
            if not ((is_mapped := self._translator.is_mapped(record.topic)) or self._takes_events):
                continue
            schema_id = schema_id_of(record.value, record.headers, is_mapped=is_mapped)
            if schema_id or (record.value or b"").startswith(REGISTRY_MAGICS):
                by_topic[record.topic].append((record.value[:_LONGEST_HEADER], schema_id))
        for topic, pairs in by_topic.items():
            heads, ids = (pa.array(one, pa.large_binary()) for one in zip(*pairs, strict=True))
            await self._schemas.fetch(frame(heads, topic, ids), self._no_schema[topic])
        missing = self._events.missing_schemas
        if len(missing) > _REMEMBERED_REASONS:
            missing.clear()
        for reasons in self._no_schema.values():
            missing |= reasons
        self._no_schema.clear()

    def raw_input(
        self,
        topic: str,
        location: str,
        value: bytes | None,
        sent_at: int,
        headers: Headers,
        key: bytes | None = None,
    ) -> RawInput:
        if self._translator.is_mapped(topic):
            if value is not None:
                value = (schema_id_of(value, headers, is_mapped=True) or b"") + value
            piece = message_piece("events", location, b"", sent_at)
            return replace(piece, record=KafkaRecord(value, key, headers))
        if not value:
            return Translated(location, 1, Reject("the message is null or empty", None))
        if self._takes_events and (schema_id := schema_id_of(value, headers)):
            return message_piece("events", location, schema_id + value, sent_at)
        format = self._format or self._detected(self.of_topic.get(topic), value[:HEAD_BYTES])
        if format and (format != "events" or self._format):
            self.of_topic[topic] = format
        # A scheduler's damaged record is for its own adapter, which keeps secrets out of rejects.
        if format := self.of_topic.get(topic, format):
            return message_piece(format, location, value, sent_at)
        reason = "the message is in no known format: --format names one"
        return Translated(location, 1, Reject(reason, None))

    @property
    def _events(self) -> Events:
        return cast(Events, self._translator.adapter("events"))

    def _detected(self, likely: str | None, head: bytes) -> str | None:
        """Asking every adapter would cost more than translating the message."""
        is_json_event = head[:1] == b"{" and b'"job_id"' in head and b'"event"' in head
        if is_json_event or head.startswith(tuple(HEADER_BYTES)):
            return "events"
        if likely and (format := self._translator.adapter(likely).detect(head)):
            return format
        try:
            return self._translator.format_of("", head)
        except ServiceError:
            return None
