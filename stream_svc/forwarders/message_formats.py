"""Finds the format of a topic's messages, and the writer schemas of those in Avro."""

from collections.abc import Iterable
from typing import cast

from stream_svc.adapters.base import Translated
from stream_svc.adapters.events import Events
from stream_svc.adapters.translator import Translator
from stream_svc.codecs import wire
from stream_svc.codecs.framing import frame
from stream_svc.errors import BadRecordError, ServiceError
from stream_svc.files.opening import HEAD_BYTES
from stream_svc.forwarders.source import Reading, message_piece
from stream_svc.kafka.registry import Registry
from stream_svc.model.event import Unreadable


class MessageFormats:
    def __init__(
        self, translator: Translator, format: str | None, registry: Registry | None
    ) -> None:
        self._translator, self._format, self._registry = translator, format, registry
        self.of_topic: dict[str, str] = {}
        """The last that was detected, but for `events`, which takes any JSON."""

    async def prepare(self, values: Iterable[bytes | None]) -> None:
        """Raises UnavailableError if the registry is needed and away."""
        if not self._registry:
            return
        events = cast(Events, self._translator.adapter("events"))
        framed = frame([value for value in values if value and value[:1] == wire.CONFLUENT_MAGIC])
        for header, schema_id in events.message_decoder.unknown_schema_ids(framed).items():
            try:
                events.message_decoder.add_schema(header, await self._registry.schema(schema_id))
            except BadRecordError as error:
                events.missing_schemas[header] = str(error)

    def reading(self, topic: str, place: str, value: bytes | None, sent_at: int) -> Reading:
        if not value:
            return Translated(place, 1, Unreadable("the message is null or empty", None))
        format = self._format or self._detected(self.of_topic.get(topic), value[:HEAD_BYTES])
        if format and (format != "events" or self._format):
            self.of_topic[topic] = format
        # A scheduler's damaged record is for its own adapter, which keeps secrets out of rejects.
        if format := self.of_topic.get(topic, format):
            return message_piece(format, place, value, sent_at)
        reason = "the message is in no known format: --format names one"
        return Translated(place, 1, Unreadable(reason, None))

    def _detected(self, likely: str | None, head: bytes) -> str | None:
        """Asking every adapter would cost more than translating the message."""
        is_json_event = head[:1] == b"{" and b'"job_id"' in head and b'"event"' in head
        if is_json_event or head.startswith((wire.SINGLE_OBJECT_MAGIC, wire.CONFLUENT_MAGIC)):
            return "events"
        if likely and (format := self._translator.adapter(likely).detect(head)):
            return format
        try:
            return self._translator.format_of("", head)
        except ServiceError:
            return None
