"""Each record as the JSON that a mapping sees, whatever its encoding."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.codecs.avro_records import AvroSchema
from stream_svc.codecs.json_records import check_depth, parse_json
from stream_svc.columnar.arrays import as_ints, as_mask
from stream_svc.errors import BadRecordError

if TYPE_CHECKING:
    from stream_svc.codecs.mapping.query import SqlMapping

ToJson = Callable[[bytes], bytes]
"""Takes a record's body, without its header. Raises BadRecordError."""
_BOM = b"\xef\xbb\xbf"
_DEEPEST = 1000  # some of DuckDB's functions recurse, and would overflow the stack
_encode = msgspec.json.Encoder(decimal_format="number").encode


class OtherSchema(NamedTuple):
    """A registry's schema that is not Avro."""

    kind: str
    """In the registry's word."""
    files: dict[str, str]
    """Protobuf's, by name, with those that it imports. Its own comes first."""
    descriptors: bytes = b""
    """The same, compiled."""
    problem: str = ""
    """Why it could not be."""


def converter(schema: Any) -> ToJson:
    """Raises BadRecordError if no record could be read with this writer schema."""
    if not isinstance(schema, OtherSchema):
        return partial(_from_avro, AvroSchema(schema))
    if schema.problem:
        raise BadRecordError(schema.problem)
    if schema.kind == "JSON":
        return bytes
    if schema.kind == "PROTOBUF":
        from stream_svc.codecs.mapping.protobuf import ProtobufSchema  # few need to load it

        return ProtobufSchema(schema.descriptors).as_json
    raise BadRecordError(f"its type is {schema.kind}, and not Avro, JSON or Protobuf")


def _from_avro(schema: AvroSchema, body: bytes) -> bytes:
    return _encode(schema.read(body))


def as_valid_json(values: pa.Array, mapping: "SqlMapping") -> tuple[pa.Array, dict[int, str]]:
    """The values as text, and what is wrong with each row that is no JSON. Null stays null."""
    if as_mask(pc.starts_with(values, _BOM)).any():
        values = pc.if_else(
            pc.starts_with(values, _BOM), pc.binary_replace_slice(values, 0, len(_BOM), b""), values
        )
    try:
        texts = values.cast(pa.large_string())
    except pa.ArrowInvalid:
        texts = pa.array(map(_as_text, values.to_pylist()), pa.large_string())
    junk = np.flatnonzero(mapping.are_no_json(texts)).tolist()
    problems = {row: _problem(values[row].as_py()) for row in junk}
    for row in np.flatnonzero(as_ints(pc.binary_length(texts)) > 2 * _DEEPEST).tolist():
        try:
            check_depth(texts[row].as_py(), _DEEPEST)
        except BadRecordError as error:
            problems[row] = str(error)
    return texts, problems


def _as_text(value: bytes | None) -> str | None:
    try:
        return None if value is None else value.decode()
    except UnicodeDecodeError:
        return ""


def _problem(record: bytes) -> str:
    try:
        parse_json(record)
    except BadRecordError as error:
        return str(error)
    return "invalid JSON: a string has a control character or half of a surrogate pair"
