"""Encodes events, rejects and auxiliary records as keyed Kafka messages."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from stream_svc.adapters.chunks import Chunk
from stream_svc.adapters.kit.base import ENDINGS
from stream_svc.adapters.kit.state import keep_latest
from stream_svc.codecs import wire
from stream_svc.codecs.lenient import Event
from stream_svc.columnar.arrays import Ints, as_ints
from stream_svc.columnar.sizes import BATCH_BYTES, large_bytes, portions
from stream_svc.engine import reorder_buffer
from stream_svc.engine.identity import identify
from stream_svc.kafka.sender import Message
from stream_svc.model.event import FIELDS, Reject

MAX_OPEN_JOBS, MAX_ENDED_JOBS = 500_000, 20_000
_EVENTS_AT_ONCE, _GROWTH_IN_PYTHON = 10_000, 4


class _SavedKeys(msgspec.Struct):
    open: dict[str, str] = {}
    ended: dict[str, str] = {}


class JobKeys:
    """Chooses each event's key. A job names its set once, and must keep its first key."""

    def __init__(self, key_by: wire.KeyBy, saved: Any = None) -> None:
        self._key_by = key_by
        self._known = msgspec.convert(saved or {}, _SavedKeys)
        self.jobs_of_unknown_set = 0

    def messages(self, events: Iterable[Event]) -> list[Message]:
        messages = [Message(self._key(event), wire.encode_event(event)) for event in events]
        keep_latest(self._known.open, MAX_OPEN_JOBS)
        keep_latest(self._known.ended, MAX_ENDED_JOBS)
        return messages

    def save(self) -> Any:
        return msgspec.to_builtins(self._known) if self._key_by == "job_set" else None

    def _key(self, event: Event) -> bytes:
        if self._key_by == "job_id":
            return wire.event_key(event, "job_id")
        job, known = job_of(event), self._known
        submits = event["event"] == "submitted"
        ended_key = known.ended.pop(job, None)
        if submits and not event.get("task_id") and event.get("job_set"):
            ended_key = None  # its id is used again
        key = known.open.pop(job, ended_key)
        if key is None:
            self.jobs_of_unknown_set += not event.get("job_set") and not submits
            key = wire.event_key(event, "job_set").decode()
        is_over = ends_job(event) or (ended_key and not submits)
        (known.ended if is_over else known.open)[job] = key
        return key.encode()


def job_of(event: Event) -> str:
    return f"{event['cluster']}/{event['job_id']}"


def ends_job(event: Event) -> bool:
    return event["event"] in ENDINGS and not event.get("task_id")


def time_order(events: pa.RecordBatch) -> Ints:
    """The order in which the service applies events, so that none of them is late."""
    return reorder_buffer.time_order(
        as_ints(events["time"]), reorder_buffer.ranks(identify(events))
    )


def in_time_order(events: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Yield a few at a time: as Python's objects they are many times larger."""
    order, sizes = time_order(events), np.full(len(events), BATCH_BYTES // _EVENTS_AT_ONCE)
    if (large := large_bytes(events)) is not None:
        sizes = np.maximum(sizes, large[order] * _GROWTH_IN_PYTHON)
    return (events.take(order[rows]) for rows in portions(sizes))


def as_events(events: pa.RecordBatch) -> Iterator[Event]:
    columns = {
        name: _plain(events[name]) for name in FIELDS if events[name].null_count < len(events)
    }
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def non_event_messages(chunk: Chunk, locations: Sequence[str] | None = None) -> list[Message]:
    """Its auxiliary records, then its rejects. A reject's line may index `locations`."""
    records: list[Any] = [record.value for record in chunk.auxiliary]
    messages = [
        Message(wire.auxiliary_key(record), wire.encode_auxiliary(record)) for record in records
    ]
    for row in chunk.rejects.drop_columns("received_at").to_pylist():
        source, line = row["source"], row["source_offset"]
        location = f"{source}:{line}" if locations is None or source else locations[line]
        refused = Reject(f"{location}: {row['reason']}", row["payload"])
        messages.append(Message(location.encode(), wire.encode_refused(refused)))
    return messages


def _plain(values: pa.Array) -> list[object]:
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.int64())
    plain = values.to_pylist()
    if pa.types.is_map(values.type):
        return [None if entries is None else dict(entries) for entries in plain]
    return list(plain)
