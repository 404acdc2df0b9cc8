"""Consumers and producers that create no topic, and that renew their tokens."""

from abc import abstractmethod
from collections.abc import Collection
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.abc import AbstractTokenProvider
from aiokafka.conn import AIOKafkaConnection, create_conn, get_ip_port_afi
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.partitioner import murmur2
from aiokafka.protocol.admin import SaslHandShakeRequest
from aiokafka.protocol.metadata import MetadataRequest

from stream_svc.kafka.aiokafka_internals.fetching import patch_fetcher

# Of aiokafka's own names, these are for other modules.
__all__ = [
    "MetadataRequest",
    "RoundRobinPartitionAssignor",
    "SaslHandShakeRequest",
    "create_conn",
    "get_ip_port_afi",
    "murmur2",
]


def new_consumer(**options: Any) -> AIOKafkaConsumer:
    """One that creates no topic, and may have `WholeBatches` as its `value_deserializer`."""
    patch_fetcher()
    return _renewing(_creating_no_topic(AIOKafkaConsumer(**options)), options)


def new_producer(**options: Any) -> AIOKafkaProducer:
    """One that creates no topic."""
    return _renewing(_creating_no_topic(AIOKafkaProducer(**options)), options)


async def track_topics(consumer: AIOKafkaConsumer, topics: Collection[str]) -> None:
    """Keep their metadata fresh, with no subscription."""
    await inner_client(consumer).set_topics(list(topics))


async def track_topic(producer: AIOKafkaProducer, topic: str) -> bool:
    """Fetch its metadata from an advertised listener. False if none answered."""
    return bool(await inner_client(producer).add_topic(topic))


def forbid_retries(producer: AIOKafkaProducer) -> None:
    """aiokafka repeats a batch whose answer was lost, until the batch reaches this age."""
    producer._message_accumulator._batch_ttl = 0


async def disconnect(client: Any) -> None:
    """Close the connections of a consumer or producer whose `stop` has failed."""
    await inner_client(client).close()


def inner_client(client: Any) -> Any:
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
    inner = inner_client(client)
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
    inner = inner_client(client)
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
