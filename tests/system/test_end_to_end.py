"""An independent producer, real Kafka, the service as a process, MinIO, DuckDB and Prometheus."""

import json
import random
from collections import Counter

import duckdb
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.support.commands import Service
from tests.support.events import SCHEMA, as_json, produce, simulated, single_object
from tests.support.oracle import Oracle
from tests.support.rows import assert_lake_equals


def counts(rows, *columns):
    return Counter(tuple(row[column] for column in columns) for row in rows)


def sum_of(rows, column):
    return pytest.approx(sum(row.get(column, 0) for row in rows))


def test_the_lake_and_prometheus_give_the_oracles_numbers(
    kafka, minio, registry, prometheus_for, tmp_path
):
    rng, events = random.Random(1), simulated(12_000)
    sent = [one for one in events for _ in range(1 + (rng.random() < 0.02))]
    oracle = Oracle.of_one_arrival(events)
    jobs, runs = oracle.tables["jobs"], oracle.tables["runs"]
    topic, lake = kafka.create_topic(partitions=3), minio.new_lake()

    client = SchemaRegistryClient({"url": registry.url})
    serializer = AvroSerializer(
        client, json.dumps(SCHEMA), conf={"subject.name.strategy.type": "TOPIC"}
    )
    context = SerializationContext(topic, MessageField.VALUE)
    encodings = [as_json, single_object, lambda one: serializer(one, context)]

    with (
        Service(kafka, topic, lake, tmp_path, "--schema-registry", registry.url) as service,
        prometheus_for(service.address) as prometheus,
    ):
        for part, codec in enumerate(["none", "gzip", "snappy", "lz4", "zstd"]):
            share = sent[part * len(sent) // 5 : (part + 1) * len(sent) // 5]
            produce(kafka, topic, share, lambda e: rng.choice(encodings)(e), compression_type=codec)
        produce(kafka, topic, [b"{oops"])
        results = {"accepted": len(events), "duplicate": len(sent) - len(events), "rejected": 1}
        expected = {(result,): count for result, count in (results | {"late": 0}).items()}

        def total(by, name):
            return prometheus.query(f"sum by ({by}) (stream_svc_{name})")

        committed = 'rows_committed_total{table="events"}'
        service.wait_for(
            lambda: total("", committed) == {(): len(events)}, "a scrape after the flush"
        )
        assert total("result", "records_total") == expected
        assert total("event", "events_total") == counts(events, "event")
        assert total("queue, state", "jobs_finished_total") == counts(jobs, "queue", "state")
        assert total("state", "tasks_finished_total") == counts(oracle.tables["tasks"], "state")
        assert total("state", "jobs") == Counter((job.state,) for job in oracle.open_jobs())
        assert total("", "job_run_seconds_sum")[()] == sum_of(jobs, "run_seconds")
        gpu_seconds = total("", 'resource_seconds_total{resource="gpu"}')[()]
        assert gpu_seconds / 3600 == sum_of(runs, "gpu_hours")
        within_an_hour = sum(job.get("run_seconds", 1e9) <= 3600 for job in jobs)
        assert total("", 'job_run_seconds_bucket{le="3600.0"}') == {(): within_an_hour}
        assert total("", "lag_records") == {(): 0}
        assert service.get("/healthz")[0] == service.get("/")[0] == 200
        service.terminate()

    copy = minio.download(lake, tmp_path / "copy")
    assert_lake_equals(copy, oracle)

    def sql(columns, table):
        return duckdb.sql(f"SELECT {columns} FROM '{copy}/{table}/**/*.parquet'").fetchall()

    assert sql("count(*), count(DISTINCT (source_partition, source_offset))", "events") == [
        (len(events), len(events))
    ]
    assert sql("count(*), sum(cpu_hours), sum(wait_seconds)", "jobs") == [
        (len(jobs), sum_of(jobs, "cpu_hours"), sum_of(jobs, "wait_seconds"))
    ]
    assert sql("count(*), sum(run_seconds)", "runs") == [(len(runs), sum_of(runs, "run_seconds"))]
    assert sql("payload", "rejects") == [(b"{oops",)]
