"""The writer schema's id in a record's header, where Confluent's serializers can put it."""

import re
from collections.abc import Sequence

from stream_svc.codecs import wire
from stream_svc.codecs.framing import HEADER_BYTES, is_schema_id

NAME = "__value_schema_id"
Headers = Sequence[tuple[str, bytes | None]]
# The serializer for JSON Schema sends the header too, and tools copy it to values of their own.
_NEEDS_NO_ID = re.compile(rb'(?s)\s*\{\s*".*\}\s*\Z|' + wire.SINGLE_OBJECT_MAGIC)


def schema_id_of(value: bytes | None, headers: Headers, *, is_mapped: bool = False) -> bytes | None:
    """The bytes to put before the value, to give it Confluent's framing. The last header counts."""
    return if_needed(value, dict(headers).get(NAME), is_mapped=is_mapped) if headers else None


def if_needed(
    value: bytes | None, schema_id: bytes | None, *, is_mapped: bool = False
) -> bytes | None:
    """Protobuf, which only a mapping reads, has the path to the record's type after the id."""
    if is_mapped and schema_id and value is not None:
        size = HEADER_BYTES.get(schema_id[:1], len(schema_id))
        if len(schema_id) > size:
            return schema_id
    if schema_id and value and is_schema_id(schema_id) and not _NEEDS_NO_ID.match(value):
        return schema_id
    return None
