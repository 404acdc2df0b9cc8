"""Asks brokers for the ids of their cluster and of topics. aiokafka's requests are too old."""

import asyncio
from base64 import urlsafe_b64encode
from collections.abc import Collection
from io import BytesIO
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.client import ConnectionGroup
from aiokafka.errors import NodeNotReadyError, for_code
from aiokafka.protocol import metadata
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Schema

from stream_svc.model.topic_identity import TopicIdentity

_NO_ID = bytes(16)
_TEXT = CompactString("utf-8")
_ASIDE = "topic ids"  # a connection on which no request queues behind a fetch that waits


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


class _RequestV10(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 3, 10, _ResponseV10
    SCHEMA = Schema(
        ("topics", _array(topic_id=_Uuid, name=_TEXT)),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_authorized_operations", Boolean),
        ("include_topic_authorized_operations", Boolean),
        tagged_fields=(),
    )


class _IdsRequest(Request[metadata.MetadataRequestStruct | _RequestV10]):  # type: ignore[misc]
    """aiokafka picks the newest version that the broker has."""

    API_KEY = 3

    def __init__(self, topics: Collection[str]) -> None:
        self._topics = list(topics)

    def build(self, version: Any) -> Any:
        if version is _RequestV10:
            return _RequestV10([(_NO_ID, name) for name in self._topics], False, False, False)
        return metadata.MetadataRequest(self._topics, False).build(version)


class Identities:
    """Fetches name a topic only by its name, so its id has to be asked for after them.

    An id is never used again: if it is the same before and after, the records are that topic's.
    Raises aiokafka's errors, also for a topic that does not exist.
    """

    def __init__(self, consumer: AIOKafkaConsumer) -> None:
        self._client = consumer._client
        self._fetching_on: dict[int, Any] = {}

    async def of(self, topics: Collection[str]) -> dict[str, TopicIdentity]:
        """By any broker."""
        return await self._ask(self._any_broker(), topics)

    async def at_leaders(
        self, places: Collection[TopicPartition]
    ) -> set[tuple[str, TopicIdentity]]:
        """By the brokers that gave the records: others may not yet know of a new topic."""
        topics: dict[int, set[str]] = {}
        for place in places:
            leader = self._client.cluster.leader_for_partition(place)
            node = self._any_broker() if leader in (None, -1) else leader
            topics.setdefault(node, set()).add(place.topic)
        answers = await asyncio.gather(*map(self._ask, topics, topics.values()))
        return {pair for answer in answers for pair in answer.items()}

    def _any_broker(self) -> int:
        node: int | None = self._client.get_random_node()
        if node is None:
            raise NodeNotReadyError("no broker is known")
        return node

    async def _ask(self, node: int, topics: Collection[str]) -> dict[str, TopicIdentity]:
        connections = self._client._conns
        fetching_on = connections.get((node, ConnectionGroup.DEFAULT))
        if self._fetching_on.get(node) is not fetching_on and (node, _ASIDE) in connections:
            connections[node, _ASIDE].close()  # the address may now lead to another cluster
        self._fetching_on[node] = fetching_on
        answer = await self._client.send(node, _IdsRequest(topics), group=_ASIDE)
        cluster_id, found = getattr(answer, "cluster_id", None) or None, {}
        for error_code, name, topic_id, *_ in answer.topics:
            if error_code:
                raise for_code(error_code)(name)
            has_id = isinstance(answer, _ResponseV10) and topic_id != _NO_ID
            text = urlsafe_b64encode(topic_id).decode().rstrip("=") if has_id else None
            found[name] = TopicIdentity(cluster_id, text)
        return found
