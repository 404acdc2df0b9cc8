"""Reads Avro records that lie end to end into columns, with no Python object for each."""

import io
import json
from collections.abc import Iterable, Mapping
from typing import Any

import fastavro
import pyarrow as pa

try:
    from pyruhvro import deserialize_array
except ImportError:  # it has no wheel for this platform
    deserialize_array = None


class ColumnReader:
    """It checks neither that strings are UTF-8, nor that the data ends with the last record."""

    def __init__(self, types: Mapping[str, Any]) -> None:
        fields = [{"name": name, "type": type_} for name, type_ in types.items()]
        rows = {"type": "array", "items": {"type": "record", "name": "Row", "fields": fields}}
        whole = {"type": "record", "name": "Rows", "fields": [{"name": "rows", "type": rows}]}
        self._schema = json.dumps(whole)

    def read(self, pieces: Iterable[Any], count: int) -> pa.RecordBatch | None:
        """None unless the joined pieces start with that many such records."""
        if not is_available():
            return None
        fastavro.schemaless_writer(head := io.BytesIO(), "long", count)
        try:
            whole = deserialize_array([b"".join([head.getvalue(), *pieces, b"\0"])], self._schema)
        except ValueError:
            return None
        rows = whole["rows"].values
        return pa.RecordBatch.from_struct_array(rows) if len(rows) == count else None


def is_available() -> bool:
    return deserialize_array is not None
