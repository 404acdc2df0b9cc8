"""The ceiling: aiokafka fetching, as it comes, and nothing else."""

import asyncio
import gc
import sys

from aiokafka import AIOKafkaConsumer


async def main(brokers: str, topic: str, records: int) -> None:
    async with AIOKafkaConsumer(
        topic, bootstrap_servers=brokers, auto_offset_reset="earliest"
    ) as consumer:
        while records > 0:
            records -= sum(map(len, (await consumer.getmany(timeout_ms=500)).values()))


if __name__ == "__main__":
    gc.set_threshold(100_000)  # as the service does
    asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3])))
