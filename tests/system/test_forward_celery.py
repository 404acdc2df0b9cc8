"""A real Celery on real brokers. RabbitMQ is slow to start, and needs TEST_RABBITMQ=1."""

import asyncio
import os
import sys
import time

import pytest
from celery import Celery

from stream_svc.errors import ServiceError, SettingsError, UnavailableError
from stream_svc.forward import metrics
from stream_svc.forward.sources import celery
from stream_svc.forward.sources.celery import CelerySource
from tests.support.commands import run_until_idle
from tests.support.forwarding import Follower, following, forward_once, sent_to, step_until
from tests.support.rows import lake_rows
from tests.testbed.celery_brokers import PASSWORD, RabbitMQ, Redis, Worker
from tests.testbed.install import installed
from tests.testbed.secure_kafka import Certificates


@pytest.fixture
def redis(tmp_path):
    with installed(lambda: Redis(tmp_path)) as server:
        yield server


@pytest.fixture
def rabbitmq(tmp_path):
    if not os.environ.get("TEST_RABBITMQ"):
        pytest.skip("set TEST_RABBITMQ=1")
    with installed(lambda: RabbitMQ(tmp_path)) as server:
        yield server


def send_tasks(broker, *names):
    """Their ids. Each gives a task-sent event, worker or no worker."""
    with Celery(broker=broker.url, set_as_current=False) as app, app.connection() as connection:
        app.conf.task_send_sent_event = True
        return [app.send_task(name, ["s3cret"], connection=connection).id for name in names]


@pytest.mark.parametrize("kind", ["redis", "rabbitmq"])
def test_a_workers_tasks_reach_the_lake_through_a_restart_of_the_broker(
    kind, request, kafka, lake, tmp_path
):
    broker, topic = request.getfixturevalue(kind), kafka.create_topic(partitions=2)
    position = tmp_path / "position"
    with Follower(kafka, topic, tmp_path, broker.url, "--position-file", position) as forwarder:
        broker.kill()
        forwarder.wait_for(lambda: forwarder.get("/readyz")[0] == 503, "it to miss the broker")
        shown = forwarder.get("/readyz")[1] + forwarder.get("/metrics")[1]
        broker.start()
        forwarder.wait_for(lambda: forwarder.get("/readyz")[0] == 200, "it to connect again")
        with Worker(broker.url, tmp_path):
            started = time.time()
            work, fail, flaky = send_tasks(broker, "work", "fail", "flaky")
            forwarder.wait_for(lambda: forwarder.metric("records_total") == 11, "the events")
        forwarder.terminate()
    run_until_idle(kafka, topic, lake)
    jobs = {job["job_id"]: job for job in lake_rows(lake, "jobs")}
    assert {id_: (job["name"], job["state"], job["num_runs"]) for id_, job in jobs.items()} == {
        work: ("work", "succeeded", 1),
        fail: ("fail", "failed", 1),
        flaky: ("flaky", "succeeded", 2),
    }
    assert jobs[work]["run_seconds"] >= 0.2
    assert all(started < job["ended_at"] / 1e6 < time.time() for job in jobs.values())
    kept = forwarder.log + shown + position.read_text() + str(lake_rows(lake, "events"))
    assert PASSWORD not in kept
    assert "s3cret" not in kept


async def test_what_was_received_is_sent_before_stopping_and_the_buffer_is_bounded(
    kafka, redis, monkeypatch
):
    monkeypatch.setattr(celery, "BUFFER_BYTES", 1)
    topic, stop = kafka.create_topic(), asyncio.Event()
    url = redis.url.replace(f":{PASSWORD}@", "")
    async with following(kafka, topic, url, stop=stop, celery_password=PASSWORD) as parts:
        first, _ = send_tasks(redis, "work", "work")
        while not parts.recorder.value(metrics.SOURCE_GAPS, url):
            await asyncio.sleep(0.02)
        stop.set()
        await parts.forwarder.run(follow=True)
    assert [one["job_id"] for one in sent_to(kafka, topic)[0]] == [first]


async def test_wrong_calls_are_explained_without_the_password(kafka, redis, monkeypatch):
    topic = kafka.create_topic()
    with pytest.raises(SettingsError, match="needs --follow"):
        await forward_once(kafka, topic, redis.url)
    with pytest.raises(UnavailableError, match=r"cannot reach redis://127\.0\.0\.1") as raised:
        async with following(kafka, topic, redis.url.replace(PASSWORD, "wr%2Fong")):
            pass
    assert "ong" not in str(raised.value).lower().replace("wrongpass", "")
    with pytest.raises(SettingsError, match=r"^redis://127\.0\.0\.1:\d+/0: .* needs %-escapes$"):
        async with following(kafka, topic, redis.url.replace(PASSWORD, "un/escaped")):
            pass
    monkeypatch.setitem(sys.modules, "kombu", None)
    with pytest.raises(ServiceError, match=r"stream-svc\[celery\]"):
        async with following(kafka, topic, redis.url):
            pass


async def test_a_brokers_certificate_is_checked(kafka, tmp_path, monkeypatch):
    topic, certificates = kafka.create_topic(), Certificates(tmp_path)
    with installed(lambda: Redis(tmp_path, certificates.server)) as redis:
        for url in (redis.url, redis.url.replace("rediss", "amqps")):
            with pytest.raises(UnavailableError, match="certificate verify failed"):
                async with following(kafka, topic, url):
                    pass
        monkeypatch.setenv("SSL_CERT_FILE", str(certificates.ca))
        async with following(kafka, topic, redis.url) as parts:
            assert parts.forwarder.problems() == []


async def test_amqp_keeps_events_while_nobody_listens_and_none_comes_twice(
    kafka, rabbitmq, monkeypatch
):
    async def killed_first(self):
        pass

    topic = kafka.create_topic()
    with monkeypatch.context() as patch:
        patch.setattr(CelerySource, "acknowledge", killed_first)
        async with following(kafka, topic, rabbitmq.url) as parts:
            ids = send_tasks(rabbitmq, *["work"] * 1800)
            sent = lambda: parts.recorder.value(metrics.RECORDS, "sent")  # noqa: E731
            await step_until(parts.forwarder, lambda: sent() == 1800)
    ids += send_tasks(rabbitmq, *["work"] * 2500)
    for _ in range(2):
        await forward_once(kafka, topic, rabbitmq.url)
    assert [one["job_id"] for one in sent_to(kafka, topic)[0]] == ids
