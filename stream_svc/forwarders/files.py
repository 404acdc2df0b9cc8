"""Sends the events of files to Kafka, and their bad records on to the rejects table."""

import asyncio
from collections.abc import Iterator

import pyarrow as pa

from stream_svc.adapters.chunks import Chunk
from stream_svc.codecs import wire
from stream_svc.jobs.histories import Histories
from stream_svc.kafka.sender import Message, Sender
from stream_svc.logs import ThrottledWarning
from stream_svc.model.columns import UNKNOWN
from stream_svc.model.event import FIELDS, OVERSIZED_KEPT_BYTES, Unreadable

_EVENTS_PER_ROUND = 5000


class FileForwarder:
    def __init__(self, sender: Sender, key_by: wire.KeyBy) -> None:
        self._sender, self._key_by = sender, key_by
        self._warn = ThrottledWarning("Kafka is unavailable; retrying")
        self._keys: dict[tuple[str, str], bytes] = {}
        self.sent = self.too_large = self.jobs_of_unknown_set = 0

    async def forward(self, chunks: Iterator[Chunk]) -> None:
        """Return once Kafka has acknowledged everything."""
        while chunk := await asyncio.to_thread(next, chunks, None):
            for start in range(0, len(chunk.events), _EVENTS_PER_ROUND):
                messages = self._encoded(chunk.events[start : start + _EVENTS_PER_ROUND])
                too_large = await self._send(messages, "the event is too large for the broker")
                self.sent += len(messages) - too_large
                self.too_large += too_large
            await self._send(
                list(_refusals(chunk.rejects)), "a bad record is too large for the broker"
            )

    async def _send(self, messages: list[Message], if_too_large: str) -> int:
        too_large = await self._sender.send(messages, self._on_outage)
        stand_ins = []
        for key, value in too_large:
            reason = f"{if_too_large} ({len(value)} bytes): raise the topic's max.message.bytes"
            refused = wire.encode_refused(Unreadable(reason, value[:OVERSIZED_KEPT_BYTES]))
            stand_ins.append(Message(key[:256], refused))
        await self._sender.send(stand_ins, self._on_outage)
        return len(too_large)

    def _on_outage(self, cause: str) -> None:
        self._warn(cause=cause)

    def _encoded(self, events: pa.RecordBatch) -> list[Message]:
        columns = {
            name: _plain(events[name]) for name in FIELDS if events[name].null_count < len(events)
        }
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        return [Message(self._key(event), wire.encode_event(event)) for event in rows]

    def _key(self, event: dict[str, str]) -> bytes:
        key = wire.event_key(event, self._key_by)
        if self._key_by == "job_id":
            return key
        # A job names its set once, and must keep the key that it began with.
        job = (event["cluster"], event["job_id"])
        if job not in self._keys and not event.get("job_set") and event["event"] != "submitted":
            self.jobs_of_unknown_set += 1
        return self._keys.setdefault(job, key)


def without_jobs_ended_before(since: int, everything: Chunk) -> Chunk:
    jobs = Histories(everything.events)
    too_old = jobs.events_of((jobs.ended_at != UNKNOWN) & (jobs.ended_at < since))
    return everything._replace(events=everything.events.filter(~too_old))


def _plain(values: pa.Array) -> list[object]:
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.int64())
    plain = values.to_pylist()
    return list(map(dict, plain)) if pa.types.is_map(values.type) else plain


def _refusals(rejects: pa.RecordBatch) -> Iterator[Message]:
    for row in rejects.drop_columns("received_at").to_pylist():
        place = f"{row['source']}:{row['source_offset']}"
        refused = Unreadable(f"{place}: {row['reason']}", row["payload"])
        yield Message(place.encode(), wire.encode_refused(refused))
