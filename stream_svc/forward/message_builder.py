"""Builds a round's Kafka messages from what the sources read, through the adapters."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from stream_svc.adapters.chunks import in_chunks, joined
from stream_svc.adapters.kit.base import Item, Piece, Translated
from stream_svc.adapters.tacc_stats import match_samples_to_jobs
from stream_svc.adapters.translator import Translator
from stream_svc.errors import ServiceError
from stream_svc.escaping import inert
from stream_svc.forward.messages import JobKeys, as_events, in_time_order, non_event_messages
from stream_svc.forward.since import SinceFilter
from stream_svc.forward.sources.source import RawInput
from stream_svc.kafka.sender import Message
from stream_svc.logs import ThrottledWarning, log
from stream_svc.model.event import Reject

_LOGGED_REMARKS, _SHOWN_REJECTS = 100, 5


class MessageBuilder:
    def __init__(
        self, translator: Translator, keys: JobKeys, since: SinceFilter, *, follow: bool
    ) -> None:
        """Without `follow`, nothing is logged: the summary at the end says it."""
        self._follow = follow
        self.translator, self.keys, self.since = translator, keys, since
        self._message_locations: set[str] = set()
        self._warn = ThrottledWarning("bad records go to the rejects table")
        self._logged: set[str] = set()

    def items_of(self, inputs: Iterable[RawInput]) -> list[Item]:
        items: list[Item] = []
        for raw in inputs:
            items += self._read(raw) if isinstance(raw, Piece) else [raw]
            if not isinstance(raw, Piece) or raw.is_message:
                self._message_locations.add(raw.source)
        return items

    def flush(self, items: list[Item], now: int, *, is_caught_up: bool) -> list[Message]:
        items += self.translator.flush()
        messages: list[Message] = []
        batches: Iterable[pa.RecordBatch] = ()
        if items:
            locations: list[str] = []
            chunk = joined(in_chunks(self._of_one_source(items, locations), now))
            chunk = self.translator.as_stored(chunk)
            chunk = match_samples_to_jobs(chunk, self.translator.report.remarks)
            messages = non_event_messages(chunk, locations)
            batches = in_time_order(chunk.events)
            self.translator.report.auxiliary += len(chunk.auxiliary)
            self._report(
                len(chunk.events), messages[len(chunk.auxiliary) :], chunk.rejects["reason"]
            )
        self._message_locations.clear()
        for events in batches:
            messages += self.keys.messages(self.since.kept(as_events(events), is_current=False))
        is_current = is_caught_up and now >= (self.since.since or 0)
        return messages + self.keys.messages(self.since.kept((), is_current=is_current))

    def log_new_remarks(self) -> None:
        remarks = self.translator.report.remarks
        texts = [*remarks.warnings, *(f"passed over {what}" for what in remarks.passed_over)]
        if remarks.assumed_utc:
            texts.append("times with no zone are read as UTC: set --timezone if they are not")
        for text in texts * self._follow:
            if text not in self._logged and len(self._logged) < _LOGGED_REMARKS:
                self._logged.add(text)
                log.warning(inert(text))

    def _read(self, piece: Piece) -> Iterator[Item]:
        try:
            yield from self.translator.adapter(piece.format).read(piece)
        except ServiceError as error:
            if not piece.is_message:
                raise
            # Unlike a file, it cannot be put right, and would stop its source for ever.
            yield Translated(piece.source, 1, Reject(str(error), None))

    def _of_one_source(self, items: list[Item], locations: list[str]) -> Iterator[Item]:
        """A batch is made for each run of one source, and every message is a source of its own."""
        for item in items:
            if isinstance(item, Translated):
                is_message = item.source in self._message_locations
                locations.append(item.source if is_message else f"{item.source}:{item.line}")
                yield Translated("", len(locations) - 1, item.value)
            else:
                yield item

    def _report(self, events: int, rejects: list[Message], reasons: Iterable[object]) -> None:
        report = self.translator.report
        report.events += events
        report.rejects += len(rejects)
        examples = [
            f"{message.key.decode()}: {reason}"
            for message, reason in zip(rejects[:_SHOWN_REJECTS], reasons, strict=False)
        ]
        report.examples = (report.examples + examples)[:_SHOWN_REJECTS]
        if examples and self._follow:
            self._warn(len(rejects), example=inert(examples[0]))
