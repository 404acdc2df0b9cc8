"""Records as they go into Kafka, with a key: events in Avro, and the other kinds in JSON."""

import io
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import fastavro
import msgspec
from fastavro.schema import fingerprint, to_parsing_canonical_form

from stream_svc.model.auxiliary import AuxiliaryRecord, Declaration
from stream_svc.model.event import (
    ADDED,
    LAST_FIELDS,
    REFUSED_SCHEMA,
    RELEASED_EVENT_SCHEMAS,
    Reject,
)

SINGLE_OBJECT_MAGIC = b"\xc3\x01"
SINGLE_OBJECT_HEADER_BYTES = 10
CONFLUENT_MAGIC = b"\x00"
CONFLUENT_HEADER_BYTES = 5

KeyBy = Literal["job_id", "job_set"]


def single_object_header(schema: Any) -> bytes:
    canonical = to_parsing_canonical_form(schema)
    return SINGLE_OBJECT_MAGIC + bytes.fromhex(fingerprint(canonical, "CRC-64-AVRO"))


_EVENTS = {single_object_header(one): fastavro.parse_schema(one) for one in RELEASED_EVENT_SCHEMAS}
_REFUSED = fastavro.parse_schema(REFUSED_SCHEMA)
*_, EVENT_HEADER = _EVENTS
_LACKING = {
    header: ADDED[known:]
    for known, (header, schema) in enumerate(zip(_EVENTS, RELEASED_EVENT_SCHEMAS, strict=True))
    if header == EVENT_HEADER or schema["fields"][-1]["name"] in LAST_FIELDS
}
"""The schemas that releases have written, oldest first, with the fields that each lacks."""
REFUSED_HEADER = single_object_header(REFUSED_SCHEMA)


def encode_event(event: Mapping[str, Any]) -> bytes:
    """In the oldest schema that holds it all, so that services of older releases can read it."""
    fitting = (h for h, names in _LACKING.items() if all(event.get(n) is None for n in names))
    return encode_event_as(next(fitting), event)


def encode_event_as(header: bytes, event: Mapping[str, Any]) -> bytes:
    """Fields that this released schema lacks are left out."""
    return _encode(header, _EVENTS[header], event)


def earlier_encodings(value: bytes) -> Iterator[bytes]:
    """What earlier releases made of the input of which this one made that record."""
    if (own := value[:SINGLE_OBJECT_HEADER_BYTES]) not in _EVENTS:
        return
    body = io.BytesIO(value[SINGLE_OBJECT_HEADER_BYTES:])
    event: Any = fastavro.schemaless_reader(body, _EVENTS[own], None)
    yield from _in_earlier_schemas(own, event)
    if event["event"] != "usage" and event["interval_seconds"] is not None:
        event["interval_seconds"] = None  # which they did not give the end of a Slurm run
        yield encode_event_as(own, event)
        yield from _in_earlier_schemas(own, event)


def _in_earlier_schemas(own: bytes, event: dict[str, Any]) -> Iterator[bytes]:
    headers = list(_EVENTS)
    for known, header in enumerate(headers[: headers.index(own)]):
        yield encode_event_as(header, event)
        # Where the input itself named a field that they did not know, they made a label of it.
        texts = {name: str(event[name]) for name in ADDED[known:] if event.get(name) is not None}
        for labels in (texts, {name: text.removesuffix(".0") for name, text in texts.items()}):
            yield encode_event_as(header, event | {"labels": labels | event["labels"]})


def encode_snapshot(snapshot: Mapping[str, Any]) -> bytes:
    return msgspec.json.encode(snapshot)


def encode_refused(record: Reject) -> bytes:
    return _encode(REFUSED_HEADER, _REFUSED, record._asdict())


def event_key(event: Mapping[str, Any], key_by: KeyBy) -> bytes:
    """An event with no job set is keyed by its job."""
    return f"{event['cluster']}/{event.get(key_by) or event['job_id']}".encode()


def encode_auxiliary(record: AuxiliaryRecord) -> bytes:
    return msgspec.json.encode(record)


def auxiliary_key(record: AuxiliaryRecord) -> bytes:
    """A declaration goes with its job set's events, and a cluster's snapshots to one replica."""
    if isinstance(record, Declaration):
        return f"{record.cluster}/{record.job_set}".encode()
    return record.cluster.encode()


def _encode(header: bytes, schema: Any, record: Mapping[str, Any]) -> bytes:
    buffer = io.BytesIO()
    buffer.write(header)
    fastavro.schemaless_writer(buffer, schema, record)
    return buffer.getvalue()
