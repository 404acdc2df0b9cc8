"""Reads the writer schemas of --schema-dir, and makes the decoder for a topic's records."""

import json
from pathlib import Path
from typing import Any

from stream_svc.codecs import wire
from stream_svc.codecs.decoder import Decoder
from stream_svc.errors import SettingsError
from stream_svc.files.mappings import mappings_of
from stream_svc.model.event import RELEASED_EVENT_SCHEMAS
from stream_svc.settings.commands import DecodingSettings


def decoder_for(settings: DecodingSettings) -> Decoder:
    decoder = Decoder(settings.cluster, settings.timezone, mappings_of(settings))
    for header, schema in schemas_in(settings.schema_dir).items():
        decoder.add_schema(header, schema)
    return decoder


def schemas_in(folder: Path | None) -> dict[bytes, Any]:
    """By single-object header, with the shipped schemas."""
    schemas = {wire.single_object_header(schema): schema for schema in RELEASED_EVENT_SCHEMAS}
    for path in sorted(folder.glob("*.avsc")) if folder else ():
        try:
            schema = json.loads(path.read_bytes())
            header = wire.single_object_header(schema)
        except Exception as error:  # fastavro raises many kinds
            raise SettingsError(f"--schema-dir: {path} is not an Avro schema: {error}") from None
        if _logical_types(schemas.setdefault(header, schema)) != _logical_types(schema):
            raise SettingsError(
                f"--schema-dir: {path} differs from another schema only in logical types, which "
                "fingerprints ignore, so their records cannot be told apart: rename its record"
            )
    return schemas


def _logical_types(schema: Any) -> list[str]:
    if isinstance(schema, dict):
        own = [schema["logicalType"]] if "logicalType" in schema else []
        return own + _logical_types([schema.get("fields"), schema.get("type")])
    parts = schema if isinstance(schema, list) else []
    return [name for part in parts for name in _logical_types(part)]
