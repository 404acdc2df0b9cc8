"""A forwarder, in this process to be turned by hand or in the background as users run it."""

import asyncio
import io
import re
import uuid

import fastavro

from stream_svc.codecs.wire import REFUSED_HEADER
from stream_svc.files.progress import Display
from stream_svc.forward import command as app
from stream_svc.model.event import REFUSED_SCHEMA
from stream_svc.settings.commands import ForwardSettings
from tests.support.commands import COMMAND, Command, metric
from tests.support.events import WRITTEN_SCHEMAS, consume, read_single_object
from tests.testbed.process import http_get


def settings_for(kafka, topic, **given):
    return ForwardSettings(brokers=kafka.address, topic=topic, **given)


async def forward_once(kafka, topic, *sources, **given):
    return await app.forward(settings_for(kafka, topic, **given), [*map(str, sources)], Display())


def following(kafka, topic, *sources, stop=None, **given):
    settings = settings_for(kafka, topic, follow=True, http="127.0.0.1:0", **given)
    return app.forwarding(settings, [*map(str, sources)], stop or asyncio.Event())


async def step_until(forwarder, condition, timeout=60):
    async with asyncio.timeout(timeout):
        while not condition():
            await forwarder.step()
            await asyncio.sleep(0.02)


def sent_to(kafka, topic):
    """The events, and the reasons of the rejects."""
    values = [m.value() for m in consume(kafka, topic)] if any(kafka.end_offsets(topic)) else []
    refused = [v.removeprefix(REFUSED_HEADER) for v in values if v.startswith(REFUSED_HEADER)]
    return (
        [read_single_object(value) for value in values if value[:10] in WRITTEN_SCHEMAS],
        [fastavro.schemaless_reader(io.BytesIO(v), REFUSED_SCHEMA)["reason"] for v in refused],
    )


def steps(events):
    return [(one["job_id"], one["event"]) for one in events]


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


class Follower(Command):
    """`stream-svc forward --follow`, on the port that it chooses."""

    def __init__(self, kafka, topic, folder, *arguments):
        where = ["--brokers", kafka.address, "--topic", topic, "--follow"]
        log = folder / f"forward-{uuid.uuid4().hex[:6]}.log"
        super().__init__([*COMMAND, "forward", *arguments, *where], log)

    def is_ready(self):
        return "http=" in self.log

    @property
    def address(self):
        return re.search(r"http=(\S+)", self.log)[1]

    def get(self, path):
        return http_get(f"http://{self.address}{path}")

    def metric(self, name, /, **labels):
        return metric(self.get("/metrics")[1], f"forward_{name}", **labels)

    def terminate(self):
        self.child.terminate()
        assert self.child.wait(60) == 0, self.log
        assert "Traceback" not in self.log, self.log
