"""The only module that uses aiokafka's private attributes and undocumented modules.

Importing it checks that they are all there, and changes nothing in aiokafka. The Python client
imports it too, inside applications that may use aiokafka themselves, so it must stay light.
"""

import asyncio
import struct
from abc import abstractmethod
from base64 import urlsafe_b64encode
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from io import BytesIO
from typing import Any, NamedTuple

import aiokafka
from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.errors import CorruptRecordException, NodeNotReadyError, for_code

from stream_svc.errors import ServiceError
from stream_svc.model.topic_identity import TopicIdentity

SUPPORTED_VERSIONS = ">=0.15,<0.16"


class UnsupportedAiokafkaError(ImportError, ServiceError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"aiokafka {aiokafka.__version__} is installed, and lacks internals that stream-svc "
            f"uses ({cause}). Install a supported one: pip install 'aiokafka{SUPPORTED_VERSIONS}'"
        )


try:
    from aiokafka.abc import AbstractTokenProvider
    from aiokafka.client import ConnectionGroup
    from aiokafka.codec import gzip_decode, lz4_decode, snappy_decode, zstd_decode
    from aiokafka.conn import AIOKafkaConnection, create_conn, get_ip_port_afi
    from aiokafka.consumer import fetcher
    from aiokafka.consumer.fetcher import FetchResult, MemoryRecords, PartitionRecords
    from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
    from aiokafka.partitioner import murmur2
    from aiokafka.producer.message_accumulator import MessageAccumulator
    from aiokafka.protocol.admin import SaslHandShakeRequest
    from aiokafka.protocol.api import Request, RequestStruct, Response
    from aiokafka.protocol.metadata import MetadataRequest, MetadataRequestStruct
    from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Schema
    from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
except ImportError as error:
    raise UnsupportedAiokafkaError(str(error)) from error

# Of aiokafka's own names, these are for other modules.
__all__ = [
    "MetadataRequest",
    "RoundRobinPartitionAssignor",
    "SaslHandShakeRequest",
    "create_conn",
    "get_ip_port_afi",
    "murmur2",
]

_USED_ATTRIBUTES = {
    AIOKafkaClient: "_conns _get_conn add_topic close cluster get_random_node send set_topics",
    AIOKafkaConnection: "_requests close send",
    AIOKafkaConsumer: "_client _fetcher",
    fetcher.Fetcher: "_select_read_replica",
    AIOKafkaProducer: "_message_accumulator client",
    FetchResult: "_partition_records _topic_partition _update_position check_assignment getall "
    "has_more",
    MemoryRecords: "has_next next_batch size_in_bytes",
    MessageAccumulator: "_batch_ttl",
    MetadataRequest: "_allow_auto_topic_creation build",
    PartitionRecords: "_consumer_record _contains_abort_marker _records _records_iterator _tp "
    "_unpack_records _value_deserializer next_fetch_offset",
}


def _check_attributes() -> None:
    """Setting an attribute that aiokafka has renamed would do nothing, with no error."""
    for owner, names in _USED_ATTRIBUTES.items():
        for name in names.split():
            # An instance's attributes show only among the names that its constructor uses.
            constructor = getattr(owner.__init__, "__code__", None)
            if not (hasattr(owner, name) or (constructor and name in constructor.co_names)):
                raise UnsupportedAiokafkaError(f"{owner.__name__}.{name}")


_check_attributes()

DECOMPRESSORS = {1: gzip_decode, 2: snappy_decode, 3: lz4_decode, 4: zstd_decode}
"""By the codec's number in a record batch."""
_BATCH_LENGTH = struct.Struct(">8xi")  # of what follows it in a batch
_NO_ID = bytes(16)
_TEXT = CompactString("utf-8")
_ID_CONNECTIONS = "topic ids"  # a group in which no request queues behind a fetch that waits


# Consumers and producers.


def new_consumer(**options: Any) -> AIOKafkaConsumer:
    """One that creates no topic, and may have `WholeBatches` as its `value_deserializer`."""
    _patch_fetcher()
    return _renewing(_creating_no_topic(AIOKafkaConsumer(**options)), options)


def new_producer(**options: Any) -> AIOKafkaProducer:
    """One that creates no topic."""
    return _renewing(_creating_no_topic(AIOKafkaProducer(**options)), options)


async def track_topics(consumer: AIOKafkaConsumer, topics: Collection[str]) -> None:
    """Keep their metadata fresh, with no subscription."""
    await _inner_client(consumer).set_topics(list(topics))


async def track_topic(producer: AIOKafkaProducer, topic: str) -> bool:
    """Fetch its metadata from an advertised listener. False if none answered."""
    return bool(await _inner_client(producer).add_topic(topic))


def forbid_retries(producer: AIOKafkaProducer) -> None:
    """aiokafka repeats a batch whose answer was lost, until the batch reaches this age."""
    producer._message_accumulator._batch_ttl = 0


async def disconnect(client: Any) -> None:
    """Close the connections of a consumer or producer whose `stop` has failed."""
    await _inner_client(client).close()


def _inner_client(client: Any) -> Any:
    return getattr(client, "client", None) or client._client


class _CreatingNoTopic(AIOKafkaConnection):  # type: ignore[misc]
    def send(self, request: Any, expect_response: bool = True) -> Any:
        if isinstance(request, MetadataRequest):
            request._allow_auto_topic_creation = False
        return super().send(request, expect_response)


def _creating_no_topic(client: Any) -> Any:
    """aiokafka asks brokers to create any topic that it looks up, and has no setting for that.

    Only this consumer or producer is changed: the process may be an application with its own.
    """
    inner = _inner_client(client)
    connect = inner._get_conn

    async def get_connection(*args: Any, **kwargs: Any) -> Any:
        if (connection := await connect(*args, **kwargs)) is not None:
            connection.__class__ = _CreatingNoTopic
        return connection

    inner._get_conn = get_connection
    return client


class RenewingTokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    @abstractmethod
    async def newest(self) -> object:
        """Something that changes with each renewal."""


def _renewing(client: Any, options: dict[str, Any]) -> Any:
    """A broker hangs up once a connection's token has expired, and aiokafka cannot log in again.

    So a connection with an older token is replaced, at a moment when it awaits no answer.
    """
    if not (tokens := options.get("sasl_oauth_token_provider")):
        return client
    inner = _inner_client(client)
    connect = inner._get_conn

    async def get_connection(*args: Any, **kwargs: Any) -> Any:
        newest = await tokens.newest()
        connection = await connect(*args, **kwargs)
        if getattr(connection, "token", newest) is not newest and not connection._requests:
            connection.close()
            connection = await connect(*args, **kwargs)
        if connection is not None:
            vars(connection).setdefault("token", newest)
        return connection

    inner._get_conn = get_connection
    return client


# Fetching whole record batches.


class Batch(NamedTuple):
    """A record batch that has passed its checksum and is to be delivered."""

    data: memoryview
    parsed: Any
    """aiokafka's, which reads the records when it is iterated."""
    wanted_from: int
    """A fetch starts with the whole of the batch that has its offset."""


class WholeBatches:
    """A value deserializer that marks a consumer. Its `getmany` gives what `read` returns.

    aiokafka copies each record into a dataclass, through three layers of generators, which is most
    of the cost of fetching. For a marked consumer, each batch goes through as if it were one
    record. aiokafka still checks the checksums and passes over aborted transactions.

    `on_unused` is told if the offset that a fetch asked for holds a marker or an aborted record.
    Unlike an offset that the log cleaner has emptied, such a one never had a committed record.
    """

    def __init__(
        self,
        read: Callable[[Iterator[Batch]], object],
        on_damage: Callable[[TopicPartition, int], None],
        on_unused: Callable[[TopicPartition, int], None],
    ) -> None:
        self.read, self.on_damage, self.on_unused = read, on_damage, on_unused

    def __call__(self, value: bytes | None) -> bytes | None:
        return value


class _BatchAsRecord(NamedTuple):
    """To aiokafka it is one record, at the batch's last offset."""

    offset: int
    data: memoryview
    parsed: Any


class _UnreadBatch:
    def __init__(self, data: memoryview, parsed: Any) -> None:
        self._data, self._parsed = data, parsed

    def __getattr__(self, name: str) -> Any:
        return getattr(self._parsed, name)

    def __next__(self) -> Any:
        """How aiokafka reads a transaction's marker."""
        return next(self._parsed)

    def __iter__(self) -> Iterator[_BatchAsRecord]:
        yield _BatchAsRecord(self._parsed.next_offset - 1, self._data, self._parsed)


class _FetchedBytes:
    """Stands in for aiokafka's MemoryRecords, which does not show its bytes."""

    def __init__(self, data: bytes) -> None:
        self._rest, self._batches = memoryview(data), MemoryRecords(data)
        self.has_next, self.size_in_bytes = self._batches.has_next, self._batches.size_in_bytes
        self.leaves_unread = False
        self.first: Any = None

    def next_batch(self) -> Any:
        parsed = self._batches.next_batch()
        if not self.leaves_unread:
            return parsed
        if self.first is None:
            self.first = parsed
        end = _BATCH_LENGTH.size + _BATCH_LENGTH.unpack_from(self._rest)[0]
        data, self._rest = self._rest[:end], self._rest[end:]
        return _UnreadBatch(data, parsed)


_plain_consumer_record = PartitionRecords._consumer_record
_plain_unpack_records = PartitionRecords._unpack_records
_plain_getall = FetchResult.getall


def _patch_fetcher() -> None:
    """A consumer that is not marked with `WholeBatches` gets its records as before."""
    fetcher.MemoryRecords = _FetchedBytes
    PartitionRecords._contains_abort_marker = _contains_abort_marker
    PartitionRecords._consumer_record = _consumer_record
    PartitionRecords._unpack_records = _unpack_records
    FetchResult.getall = _getall


def _is_marked(fetched: Any) -> bool:
    return type(fetched._value_deserializer) is WholeBatches


def _unpack_records(self: Any) -> Iterator[Any]:
    if not _is_marked(self):
        yield from _plain_unpack_records(self)
        return
    self._records.leaves_unread = True
    asked_for, batches = self.next_fetch_offset, _plain_unpack_records(self)
    try:
        given, first = next(batches, None), self._records.first
        is_passed_over = given is None or given.parsed is not first
        if is_passed_over and first.next_offset > asked_for >= first.base_offset:
            self._value_deserializer.on_unused(self._tp, asked_for)
        if given:
            yield given
        yield from batches
    except CorruptRecordException:
        # Raising would lose the sound records that the same poll has already taken.
        self._value_deserializer.on_damage(self._tp, self.next_fetch_offset)


def _consumer_record(self: Any, tp: TopicPartition, record: Any) -> Any:
    if not _is_marked(self):
        return _plain_consumer_record(self, tp, record)
    return Batch(record.data, record.parsed, self.next_fetch_offset)


def _getall(self: Any, max_records: int | None = None) -> Any:
    if not self.has_more() or not _is_marked(batches := self._partition_records):
        return _plain_getall(self, max_records)
    if not self.check_assignment(self._topic_partition):
        return []
    records = batches._value_deserializer.read(batches)
    self._update_position()
    if batches._records_iterator is None:
        self._partition_records = None
    return [records] if records else []


def _contains_abort_marker(_: Any, control_batch: Any) -> bool:
    """The log cleaner empties a marker once its transaction's records are gone. aiokafka raises."""
    marker = next(control_batch, None)
    return marker is not None and ControlRecord.parse(marker.key) == ABORT_MARKER


# Topic ids.


class _Uuid:
    @staticmethod
    def encode(value: bytes) -> bytes:
        return value

    @staticmethod
    def decode(data: BytesIO) -> bytes:
        return data.read(len(_NO_ID))


def _array(**fields: Any) -> Any:
    return CompactArray(*fields.items(), tagged_fields=())


class _ResponseV10(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 10
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", _array(node_id=Int32, host=_TEXT, port=Int32, rack=_TEXT)),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        (
            "topics",
            _array(
                error_code=Int16,
                name=_TEXT,
                topic_id=_Uuid,
                is_internal=Boolean,
                partitions=_array(
                    error_code=Int16,
                    partition=Int32,
                    leader=Int32,
                    leader_epoch=Int32,
                    replicas=CompactArray(Int32),
                    isr=CompactArray(Int32),
                    offline_replicas=CompactArray(Int32),
                ),
                authorized_operations=Int32,
            ),
        ),
        ("cluster_authorized_operations", Int32),
        tagged_fields=(),
    )

    @classmethod
    def decode(cls, data: BytesIO) -> Any:
        return cls._decoded(data.read())

    @classmethod
    @lru_cache(maxsize=16)
    def _decoded(cls, data: bytes) -> Any:
        """The same answer comes after every fetch, and it describes every partition."""
        return super().decode(BytesIO(data))


class _RequestV10(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 3, 10, _ResponseV10
    SCHEMA = Schema(
        ("topics", _array(topic_id=_Uuid, name=_TEXT)),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_authorized_operations", Boolean),
        ("include_topic_authorized_operations", Boolean),
        tagged_fields=(),
    )


class _IdsRequest(Request[MetadataRequestStruct | _RequestV10]):  # type: ignore[misc]
    """aiokafka's own metadata requests predate topic ids. It picks the broker's newest version."""

    API_KEY = 3

    def __init__(self, topics: Collection[str]) -> None:
        self._topics = list(topics)

    def build(self, version: Any) -> Any:
        if version is _RequestV10:
            return _RequestV10([(_NO_ID, name) for name in self._topics], False, False, False)
        return MetadataRequest(self._topics, False).build(version)


class IdentityLookup:
    """Asks brokers for the ids of their cluster and of topics.

    A fetch names a topic only by its name, so the id has to be asked for after the fetch.
    Ids are never reused: if it is the same before and after, the records are that topic's.
    Raises aiokafka's errors, also for a topic that does not exist.
    """

    def __init__(self, consumer: AIOKafkaConsumer) -> None:
        self._consumer, self._client = consumer, _inner_client(consumer)
        self._fetching_on: dict[int, Any] = {}
        self._leader_epochs: dict[tuple[int, str, int], int] = {}  # as each broker last gave them

    async def of(self, topics: Collection[str]) -> dict[str, TopicIdentity]:
        """Ask any broker."""
        return await self._ask(self._any_broker(), topics)

    async def at_leaders(self, tps: Collection[TopicPartition]) -> set[tuple[str, TopicIdentity]]:
        """Ask the brokers that gave the records: others may not yet know of a new topic."""
        topics: dict[int, set[str]] = {}
        for tp in tps:
            for broker in {self._client.cluster.leader_for_partition(tp), self._read_replica(tp)}:
                node = self._any_broker() if broker in (None, -1) else broker
                topics.setdefault(node, set()).add(tp.topic)
        answers = await asyncio.gather(*map(self._ask, topics, topics.values()))
        return {pair for answer in answers for pair in answer.items()}

    def leadership(self, tp: TopicPartition) -> object:
        """Call it after `at_leaders`. While it stays equal, the partition has lost no records.

        That takes an election, or a restart of the leader, which breaks the connection.
        """
        leader = self._client.cluster.leader_for_partition(tp)
        connection = self._client._conns.get((leader, ConnectionGroup.DEFAULT)) or object()
        brokers = leader, self._read_replica(tp)  # a follower may hear of an election later
        return connection, [self._leader_epochs.get((b, tp.topic, tp.partition)) for b in brokers]

    def _read_replica(self, tp: TopicPartition) -> Any:
        """The leader, unless that has named a follower in the client's rack."""
        return self._consumer._fetcher._select_read_replica(tp)

    def _any_broker(self) -> int:
        node: int | None = self._client.get_random_node()
        if node is None:
            raise NodeNotReadyError("no broker is known")
        return node

    async def _ask(self, node: int, topics: Collection[str]) -> dict[str, TopicIdentity]:
        connections = self._client._conns
        fetching_on = connections.get((node, ConnectionGroup.DEFAULT))
        if (
            self._fetching_on.get(node) is not fetching_on
            and (node, _ID_CONNECTIONS) in connections
        ):
            connections[
                node, _ID_CONNECTIONS
            ].close()  # the address may now lead to another cluster
        self._fetching_on[node] = fetching_on
        answer = await self._client.send(node, _IdsRequest(topics), group=_ID_CONNECTIONS)
        cluster_id, found = getattr(answer, "cluster_id", None) or None, {}
        for error_code, name, topic_id, *rest in answer.topics:
            if error_code:
                raise for_code(error_code)(name)
            if isinstance(answer, _ResponseV10):
                for _, partition, _, epoch, *_ in rest[1]:
                    self._leader_epochs[node, name, partition] = epoch
            has_id = isinstance(answer, _ResponseV10) and topic_id != _NO_ID
            text = urlsafe_b64encode(topic_id).decode().rstrip("=") if has_id else None
            found[name] = TopicIdentity(cluster_id, text)
        return found
