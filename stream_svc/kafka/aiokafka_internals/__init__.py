"""The only package that uses aiokafka's private attributes and undocumented modules.

Importing it checks that they are all there, and changes nothing in aiokafka. The Python client
imports it too, inside applications that may use aiokafka themselves, so it must stay light.
"""

from pkgutil import resolve_name

import aiokafka

from stream_svc.errors import ServiceError

SUPPORTED_VERSIONS = ">=0.15,<0.16"


class UnsupportedAiokafkaError(ImportError, ServiceError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"aiokafka {aiokafka.__version__} is installed, and lacks internals that stream-svc "
            f"uses ({cause}). Install a supported one: pip install 'aiokafka{SUPPORTED_VERSIONS}'"
        )


_USED = {
    "abc": "AbstractTokenProvider",
    "client": "ConnectionGroup",
    "client.AIOKafkaClient": "_conns _get_conn add_topic close cluster get_random_node send "
    "set_topics",
    "codec": "gzip_decode lz4_decode snappy_decode zstd_decode",
    "conn": "create_conn get_ip_port_afi",
    "conn.AIOKafkaConnection": "_requests close send",
    "consumer.AIOKafkaConsumer": "_client _fetcher",
    "consumer.fetcher.Fetcher": "_select_read_replica",
    "consumer.fetcher.FetchResult": "_partition_records _topic_partition _update_position "
    "check_assignment getall has_more",
    "consumer.fetcher.MemoryRecords": "has_next next_batch size_in_bytes",
    "consumer.fetcher.PartitionRecords": "_consumer_record _contains_abort_marker _records "
    "_records_iterator _tp _unpack_records _value_deserializer next_fetch_offset",
    "coordinator.assignors.roundrobin": "RoundRobinPartitionAssignor",
    "partitioner": "murmur2",
    "producer.AIOKafkaProducer": "_message_accumulator client",
    "producer.message_accumulator.MessageAccumulator": "_batch_ttl",
    "protocol.admin": "SaslHandShakeRequest",
    "protocol.api": "Request RequestStruct Response",
    "protocol.metadata": "MetadataRequestStruct",
    "protocol.metadata.MetadataRequest": "_allow_auto_topic_creation build",
    "protocol.types": "Boolean CompactArray CompactString Int16 Int32 Schema",
    "record.control_record": "ABORT_MARKER ControlRecord",
}
"""By module or class."""


def _check() -> None:
    """Setting an attribute that aiokafka has renamed would do nothing, with no error."""
    for path, names in _USED.items():
        try:
            owner = resolve_name(f"aiokafka.{path}")
        except AttributeError:
            raise UnsupportedAiokafkaError(path) from None
        # An instance's attributes show only among the names that its constructor uses.
        constructor = getattr(owner.__init__, "__code__", None)
        for name in names.split():
            if not (hasattr(owner, name) or (constructor and name in constructor.co_names)):
                raise UnsupportedAiokafkaError(f"{path}.{name}")


_check()
