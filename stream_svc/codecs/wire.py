"""Records as they go into Kafka, with a key: events in Avro, the others in JSON."""

import io
from collections.abc import Mapping
from typing import Any, Literal

import fastavro
import msgspec
from fastavro.schema import fingerprint, to_parsing_canonical_form

from stream_svc.model.event import EVENT_SCHEMA, REFUSED_SCHEMA, Unreadable
from stream_svc.model.job_sets import Declaration
from stream_svc.model.others import Other

SINGLE_OBJECT_MAGIC = b"\xc3\x01"
SINGLE_OBJECT_HEADER_BYTES = 10
CONFLUENT_MAGIC = b"\x00"
CONFLUENT_HEADER_BYTES = 5
HEADER_BYTES = {
    SINGLE_OBJECT_MAGIC: SINGLE_OBJECT_HEADER_BYTES,
    CONFLUENT_MAGIC: CONFLUENT_HEADER_BYTES,
}

KeyBy = Literal["job_id", "job_set"]


def single_object_header(schema: Any) -> bytes:
    canonical = to_parsing_canonical_form(schema)
    return SINGLE_OBJECT_MAGIC + bytes.fromhex(fingerprint(canonical, "CRC-64-AVRO"))


_EVENT = fastavro.parse_schema(EVENT_SCHEMA)
_REFUSED = fastavro.parse_schema(REFUSED_SCHEMA)
EVENT_HEADER = single_object_header(EVENT_SCHEMA)
REFUSED_HEADER = single_object_header(REFUSED_SCHEMA)


def encode_event(event: Mapping[str, Any]) -> bytes:
    return _encode(EVENT_HEADER, _EVENT, event)


def encode_refused(record: Unreadable) -> bytes:
    return _encode(REFUSED_HEADER, _REFUSED, record._asdict())


def event_key(event: Mapping[str, Any], key_by: KeyBy) -> bytes:
    """An event with no job set is keyed by its job."""
    return f"{event['cluster']}/{event.get(key_by) or event['job_id']}".encode()


def encode_other(record: Other) -> bytes:
    return msgspec.json.encode(record)


def other_key(record: Other) -> bytes:
    """A declaration goes with its job set's events, and a cluster's snapshots to one replica."""
    if isinstance(record, Declaration):
        return f"{record.cluster}/{record.job_set}".encode()
    return record.cluster.encode()


def _encode(header: bytes, schema: Any, record: Mapping[str, Any]) -> bytes:
    buffer = io.BytesIO()
    buffer.write(header)
    fastavro.schemaless_writer(buffer, schema, record)
    return buffer.getvalue()
