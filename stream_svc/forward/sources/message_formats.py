"""Finds the format of a topic's messages, and the writer schemas of those in Avro."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, cast

import pyarrow as pa

from stream_svc.adapters.events import Events
from stream_svc.adapters.kit.base import Translated
from stream_svc.adapters.translator import Translator
from stream_svc.codecs.framing import HEADER_BYTES, REGISTRY_MAGICS, frame
from stream_svc.errors import ServiceError
from stream_svc.files.opening import HEAD_BYTES
from stream_svc.forward.sources.source import RawInput, message_piece
from stream_svc.kafka.registry import Registry
from stream_svc.kafka.schema_header import Headers, schema_id_of
from stream_svc.kafka.writer_schemas import WriterSchemas
from stream_svc.model.event import Reject

_REMEMBERED_REASONS = 200_000
_LONGEST_HEADER = max(HEADER_BYTES.values())


class MessageFormats:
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
        if registry and self._takes_events:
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
            schema_id = schema_id_of(record.value, record.headers)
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
        self, topic: str, location: str, value: bytes | None, sent_at: int, headers: Headers
    ) -> RawInput:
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
