"""`simulate`: the simulated cluster as a producer to a real broker."""

import asyncio

from aiokafka import AIOKafkaConsumer, TopicPartition

from stream_svc.clock import wall_micros
from stream_svc.demo.traffic import Traffic
from stream_svc.errors import UnavailableError
from stream_svc.kafka.connection import Brokers, close_client, contacting
from stream_svc.kafka.from_settings import brokers_of
from stream_svc.kafka.sender import Sender
from stream_svc.logs import log
from stream_svc.settings.commands import SimulateSettings
from stream_svc.signals import stop_on_signals

_LAST_SEND_SECONDS = 20


async def produce(settings: SimulateSettings) -> int:
    """Return the number of events that were sent."""
    stop, brokers = stop_on_signals(), brokers_of(settings)
    sender = Sender(brokers, settings.topic)
    try:
        partitions = await (await sender.connect()).partitions_for(settings.topic)
        places = [TopicPartition(settings.topic, number) for number in partitions]
        history = settings.history
        if history and await _ever_had_records(brokers, places):
            log.info("the topic has had records before, so no history is sent")
            history = 0
        start = wall_micros()
        # With ids of its own, no start can repeat the jobs of an earlier one.
        traffic = Traffic(settings.seed, start, history, prefix=f"{start // 1000:x}-")
        log.info("started", brokers=str(brokers), topic=settings.topic)
        await _send_until(stop, traffic, sender, start, settings.duration)
    finally:
        await sender.close()
    return traffic.events


async def _send_until(
    stop: asyncio.Event, traffic: Traffic, sender: Sender, start: int, duration: float | None
) -> None:
    def on_outage(cause: str) -> None:
        log.warning("retrying", cause=cause)

    async def send() -> None:
        # The duration counts from the end of the history, which no later start would complete.
        while not stop.is_set() and (history := traffic.due_by(start)):
            await sender.send(history, on_outage)
        if duration is not None:
            asyncio.get_running_loop().call_later(duration, stop.set)
        async for messages in traffic.rounds(stop):
            await sender.send(messages, on_outage)
        await sender.send(traffic.shut_down(wall_micros()), on_outage)

    sending = asyncio.create_task(send())
    sending.add_done_callback(lambda _: stop.set())
    await stop.wait()
    try:
        await asyncio.wait_for(sending, _LAST_SEND_SECONDS)
    except TimeoutError:
        raise UnavailableError(
            "Kafka did not take the last events, so some simulated jobs stay open."
        ) from None


async def _ever_had_records(brokers: Brokers, places: list[TopicPartition]) -> bool:
    consumer = AIOKafkaConsumer(**brokers.client_options())
    try:
        async with contacting(brokers):
            await consumer.start()
            return any((await consumer.end_offsets(places)).values())
    finally:
        await close_client(consumer)
