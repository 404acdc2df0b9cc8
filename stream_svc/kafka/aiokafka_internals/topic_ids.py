"""Asks for the ids of topics and clusters, which aiokafka does not know of."""

import asyncio
from base64 import urlsafe_b64encode
from collections.abc import Collection
from functools import lru_cache
from io import BytesIO
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.client import ConnectionGroup
from aiokafka.errors import NodeNotReadyError, for_code
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest, MetadataRequestStruct
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Schema

from stream_svc.kafka.aiokafka_internals.clients import inner_client
from stream_svc.model.topic_identity import TopicIdentity

_NO_ID = bytes(16)
_TEXT = CompactString("utf-8")
_ID_CONNECTIONS = "topic ids"  # a group in which no request queues behind a fetch that waits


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
        self._consumer, self._client = consumer, inner_client(consumer)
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
