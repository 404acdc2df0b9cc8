"""Schedulers' records through `forward` and `run` give what `ingest` gives."""

import gzip
import json
from datetime import UTC, datetime
from pathlib import Path

from confluent_kafka import Producer

from stream_svc.adapters.armada import framing
from stream_svc.files.progress import Display
from stream_svc.forward import sorting
from stream_svc.forward.sources import topics
from stream_svc.ingest.command import ingest
from stream_svc.settings.commands import IngestSettings
from tests.support import lsf, pbs
from tests.support.commands import cli, run_until_idle
from tests.support.forwarding import append, following, forward_once
from tests.support.rows import in_any_order, lake_rows
from tests.unit.adapters import test_swf
from tests.unit.adapters.tacc_stats.test_adapter import JOB, RAW

CAPTURES = Path(__file__).parents[1] / "data" / "captures"


def as_unkeyed_messages(kafka, topic, stamped):
    producer = Producer(kafka.config)
    for number, (millis, value) in enumerate(stamped):
        producer.produce(topic, value, partition=number % 3, timestamp=millis)
    assert producer.flush(60) == 0


def slurm_records(path, field):
    """Each is sent at the time that it tells of."""
    for number, line in enumerate(path.read_bytes().splitlines()):
        sent_at = datetime.fromisoformat(json.loads(line)[field]).replace(tzinfo=UTC)
        yield int(sent_at.timestamp()) * 1000 + number, line


async def test_every_way_in_gives_the_jobs_and_runs_of_an_import(kafka, tmp_path, monkeypatch):
    monkeypatch.setattr(sorting, "SORT_BYTES", 1000)
    monkeypatch.setattr(topics, "ROUND_MESSAGES", 5)
    topic, files = kafka.create_topic(partitions=3), {}

    (tmp_path / "accounting").write_bytes(JOB)
    (tmp_path / "raw.gz").write_bytes(gzip.compress(RAW))
    files["sampled"] = [tmp_path / "accounting", tmp_path / "raw.gz"]
    await forward_once(kafka, topic, *files["sampled"], cluster="sampled")

    finishes, starts = kafka.create_topic(3), kafka.create_topic(3)
    folder = CAPTURES / "slurm-kafka"
    files["slurm"] = [folder / "jobcomp_kafka.jsonl", folder / "jobcomp_kafka_start.jsonl"]
    as_unkeyed_messages(kafka, finishes, slurm_records(files["slurm"][0], "@end"))
    as_unkeyed_messages(kafka, starts, slurm_records(files["slurm"][1], "@start"))
    await forward_once(kafka, topic, f"kafka:///{finishes},{starts}", cluster="slurm")

    files["armada"], sequences = [CAPTURES / "armada" / "events.pb"], kafka.create_topic(3)
    with files["armada"][0].open("rb") as file:
        as_unkeyed_messages(kafka, sequences, enumerate(framing.messages(file), start=1))
    await forward_once(kafka, topic, f"kafka:///{sequences}", cluster="armada")

    files["grown"], log = [CAPTURES / "htcondor" / "job_events.log"], tmp_path / "log"
    content = files["grown"][0].read_bytes()
    for start in range(0, len(content), size := len(content) // 5 + 1):
        append(log, content[start : start + size])
        async with following(kafka, topic, log, cluster="grown") as parts:
            await parts.forwarder.step()
    await forward_once(kafka, topic, log, cluster="grown", position_file=parts.file.path)

    days = [
        pbs.queued() + pbs.started(10) + pbs.ended(10, 70, -3, type="R") + pbs.started(80),
        pbs.deleted(90),
        pbs.ended(80, 95, 271, walltime=12, run=2),
    ]
    (folder := tmp_path / "days").mkdir()
    files["pbs"] = [folder / f"2026092{day}" for day in range(len(days))]
    for path, content in zip(files["pbs"], days, strict=True):
        path.write_bytes(content)
        await forward_once(kafka, topic, folder, cluster="pbs", position_file=tmp_path / "at")

    for name, records in [
        ("lsf", [lsf.finish(status=32, info=10), lsf.finish(80, 99)]),
        ("swf", [test_swf.HEADER, test_swf.line()]),
    ]:
        files[name] = [tmp_path / name]
        for record in records:
            append(tmp_path / name, record)
            async with following(kafka, topic, tmp_path / name, cluster=name) as parts:
                await parts.forwarder.step()

    for cluster, paths in files.items():
        settings = IngestSettings(lake=str(tmp_path / "imported"), cluster=cluster)
        await ingest(settings, [*map(str, paths)], Display())
    run_until_idle(kafka, topic, tmp_path / "forwarded", "--reorder-window", "1h")
    for table in ("jobs", "runs", "rejects"):
        rows = in_any_order(lake_rows(tmp_path / "forwarded", table))
        assert rows == in_any_order(lake_rows(tmp_path / "imported", table))
        assert {row["cluster"] for row in rows} == (set() if table == "rejects" else set(files))
    assert "OK" in cli("verify", "--lake", tmp_path / "forwarded")
