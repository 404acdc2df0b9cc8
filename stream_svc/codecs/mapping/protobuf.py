"""Protobuf records in Confluent's framing, as JSON."""

import io
from typing import Any

import msgspec
from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.message import DecodeError

from stream_svc.codecs.framing import message_indexes
from stream_svc.errors import BadRecordError


class ProtobufSchema:
    def __init__(self, descriptors: bytes) -> None:
        """Of a FileDescriptorSet, the last file has the records' types."""
        self._pool = descriptor_pool.DescriptorPool()
        files = FileDescriptorSet.FromString(descriptors).file
        try:
            for file in files:
                self._pool.Add(file)
        except TypeError as error:
            raise BadRecordError(f"it is not valid Protobuf: {error}") from None
        self._file = files[-1]
        self._classes: dict[tuple[int, ...], Any] = {}

    def as_json(self, body: bytes) -> bytes:
        """Fields have the schema's own names, and one that is at its default is there too."""
        stream = io.BytesIO(body)
        try:
            fields = json_format.MessageToDict(
                self._class_at(message_indexes(stream)).FromString(stream.read()),
                always_print_fields_with_no_presence=True,
                preserving_proto_field_name=True,
                descriptor_pool=self._pool,
            )
        except (DecodeError, IndexError):
            raise BadRecordError(
                "the Protobuf record is cut off, or does not match its schema"
            ) from None
        except (json_format.Error, TypeError, ValueError) as error:
            raise BadRecordError(f"the Protobuf record has no form in JSON: {error}") from None
        return msgspec.json.encode(fields)

    def _class_at(self, indexes: tuple[int, ...]) -> Any:
        if indexes not in self._classes:
            names, types = [self._file.package], self._file.message_type
            for index in indexes:
                names, types = [*names, types[index].name], types[index].nested_type
            descriptor = self._pool.FindMessageTypeByName(".".join(filter(None, names)))
            self._classes[indexes] = message_factory.GetMessageClass(descriptor)
        return self._classes[indexes]
