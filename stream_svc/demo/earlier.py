"""What an earlier start of the demo left in the lake, so that this one goes on from there."""

from contextlib import aclosing
from typing import NamedTuple

from stream_svc.codecs.lenient import Event
from stream_svc.demo.simulator import CLUSTER
from stream_svc.kafka.connection import Brokers
from stream_svc.kafka.reader import KafkaHistory
from stream_svc.lake.format import kafka_partition
from stream_svc.query.database import Database

TOPIC_PREFIX = "demo-"


class Earlier(NamedTuple):
    topic: str
    offsets: dict[int, int]
    """How far each partition was read."""
    last_time: int
    open_jobs: list[Event]

    async def settings_to_go_on(self, broker: str) -> dict[str, object]:
        """The new broker's topic is to `run` a mirror of the old one, with none of its records."""
        async with aclosing(KafkaHistory(Brokers((broker,)), self.topic)) as history:
            identity = await history.identity()
        places = [f"{self.topic}/{number}@{read}=0" for number, read in self.offsets.items()]
        return {"moved_topic": {self.topic: identity.name}, "resume_at": places}


def earlier_start(database: Database) -> Earlier | None:
    places = {
        stream: place
        for stream in database.snapshot.commits
        if (place := kafka_partition(stream)) and place[0].startswith(TOPIC_PREFIX)
    }
    sql = "SELECT epoch_us(max(last_at)) AS time FROM event_days WHERE cluster = $cluster"
    if not places or not (last_time := database.rows(sql, cluster=CLUSTER)[0]["time"]):
        return None
    topic = max(name for name, _ in places.values())
    streams = {stream: number for stream, (name, number) in places.items() if name == topic}
    read = {n: database.snapshot.commits[s].progress.next_offset for s, n in streams.items()}
    open_jobs = database.rows(
        """SELECT cluster, job_id, job_set, queue, epoch_us(last_event_at) AS time
        FROM open_jobs WHERE list_contains($streams, stream)""",
        streams=list(streams),
    )
    offsets = {number: offset for number, offset in read.items() if offset is not None}
    return Earlier(topic, offsets, last_time, open_jobs)
