"""The simulated cluster's events, with duplicates and disorder, as Kafka records."""

import heapq
import itertools
import json
import random
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from confluent_kafka import Producer
from xxhash import xxh3_64_hexdigest

from stream_svc.codecs import wire
from stream_svc.codecs.lenient import Event
from stream_svc.demo import simulator
from stream_svc.model.event import EVENT_SCHEMA
from tests.testbed.install import HOME

EVENTS, PARTITIONS = 2_000_000, 4
START_MICROS = 1_790_000_000 * 10**6
ARRIVALS_PER_SECOND = 5000
ENDINGS = ["succeeded", "failed", "cancelled"]
_DUPLICATE_SHARE, _ONE_JOB_DISORDERED_IN = 0.01, 50
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SCHEMA = pa.schema(
    [("job_id", pa.string()), ("ends_job", pa.bool_())]
    + [(name, pa.binary()) for name in ("key", "avro", "json")]
)

Record = tuple[bytes, bytes]
"""A key and a value."""


def arrivals() -> Iterator[Event]:
    """One event in 100 comes again, and one job in 50 has its events delayed, by up to a second."""
    rng, delayed = random.Random(1), []
    events = simulator.simulate(seed=1, start_micros=START_MICROS, jobs_per_hour=4000)
    for turn, event in enumerate(events):
        delays = [rng.randrange(ARRIVALS_PER_SECOND) if _is_disordered(event["job_id"]) else 0]
        if rng.random() < _DUPLICATE_SHARE:
            delays.append(rng.randrange(ARRIVALS_PER_SECOND))
        for copy, delay in enumerate(delays):
            heapq.heappush(delayed, (turn + delay, turn, copy, event))
        while delayed and delayed[0][0] <= turn:
            yield heapq.heappop(delayed)[-1]


def _is_disordered(job_id: str) -> bool:
    return int(job_id) % _ONE_JOB_DISORDERED_IN == 0


def encoded(count: int = EVENTS) -> pa.Table:
    """The first arrivals. Making them takes minutes, so they are kept until the code changes."""
    code = b"".join(Path(file).read_bytes() for file in (__file__, simulator.__file__))
    version = xxh3_64_hexdigest(code + json.dumps(EVENT_SCHEMA).encode())
    path = HOME / f"workload-{count}-{version}.arrow"
    if not path.exists():
        HOME.mkdir(exist_ok=True)
        with pa.ipc.new_file(partial := path.with_suffix(".partial"), _SCHEMA) as file:
            rows = map(_row, itertools.islice(arrivals(), count))
            while batch := list(itertools.islice(rows, 50_000)):
                file.write_batch(pa.record_batch(list(zip(*batch, strict=True)), schema=_SCHEMA))
        partial.rename(path)
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all()


def _row(event: Event) -> tuple[str, bool, bytes, bytes, bytes]:
    moment = _EPOCH + timedelta(microseconds=event["time"])
    return (
        event["job_id"],
        event["event"] in ENDINGS and "task_id" not in event,
        wire.event_key(event, "job_id"),
        wire.encode_event_as(wire.EVENT_HEADER, event),  # the contenders read only this schema
        json.dumps(event | {"time": moment.isoformat()}).encode(),
    )


def disordered_job_ids(table: pa.Table) -> list[str]:
    return list(filter(_is_disordered, table["job_id"].unique().to_pylist()))


def records(table: pa.Table, encoding: str = "avro") -> Iterator[Record]:
    for batch in table.to_batches():
        yield from zip(batch["key"].to_pylist(), batch[encoding].to_pylist(), strict=True)


def endless(table: pa.Table) -> Iterator[Record]:
    """The jobs that end, again and again, each time in another cluster."""
    ended = table["job_id"].filter(table["ends_job"]).combine_chunks()
    whole, cluster = table.filter(pc.is_in(table["job_id"], ended)), simulator.CLUSTER.encode()
    for copy in itertools.count():
        other = b"%0*d" % (len(cluster), copy)  # as long, so that the Avro stays valid
        for key, value in records(whole):
            yield key.replace(cluster, other, 1), value.replace(cluster, other, 1)


def producer_for(brokers: str) -> Producer:
    return Producer(
        {
            "bootstrap.servers": brokers,
            "partitioner": "murmur2_random",
            "compression.type": "lz4",
            "enable.idempotence": True,
            "linger.ms": 50,
            "log_level": 0,
        }
    )


def fill(brokers: str, topic: str, backlog: Iterable[Record], sent_before: int = 0) -> None:
    """The timestamps say that they arrived at ARRIVALS_PER_SECOND."""
    producer = producer_for(brokers)
    for number, (key, value) in enumerate(backlog, sent_before):
        sent_at_ms = START_MICROS // 1000 + number * 1000 // ARRIVALS_PER_SECOND
        producer.produce(topic, value, key, timestamp=sent_at_ms)
        if number % 50_000 == 0:
            producer.flush()
    producer.flush()
