"""The protocols, as bytes on a socket."""

import asyncio
import pickle
import pickletools
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from stream_svc.metrics import catalog
from stream_svc.metrics.exporters import graphite
from stream_svc.metrics.exporters.dogstatsd import DogStatsD, _line
from stream_svc.metrics.exporters.graphite import Graphite, _path
from stream_svc.metrics.exporters.pusher import Gauges, Pusher
from stream_svc.metrics.exporters.sink import Push, PushError
from stream_svc.metrics.recorder import Recorder
from stream_svc.metrics.samples import Sample
from stream_svc.settings.outputs import GraphiteAddress, OutputSettings
from stream_svc.settings.types import Address
from stream_svc.stream.compat.condor_graphite import _OF_A_SLOT
from stream_svc.stream.readings import for_pushing
from tests.support.events import event
from tests.support.tracked import Tracked
from tests.testbed.process import free_port

TEXTS = st.text(
    st.sampled_from(" .,|#:;=~%\n\r\\/@aé日\x85\0") | st.characters(codec="utf-8"),
    min_size=1,
    max_size=15,
)


def jobs(queue, value=1.5):
    return Sample(catalog.JOBS, (("queue", queue), ("state", "held")), value)


@given(TEXTS)
def test_a_value_stays_one_value(text):
    [line] = _line(jobs(text), "g").decode().splitlines()
    start, kind, tags = line.split("|")
    queue, state = tags.removeprefix("#").split(",")
    assert (start, kind, state) == ("stream_svc.jobs:1.5", "g", "state:held")
    assert unquote(queue.removeprefix("queue:")) == text

    [path] = _path(jobs(text)).split()
    name, queue, state = path.split(";")
    assert (name, state) == ("stream_svc.jobs", "state=held")
    assert unquote(queue.removeprefix("queue=")) == text
    assert path.isascii() and "~" not in path


@given(TEXTS | st.just("total"))
def test_a_slots_name_stays_its_own_path(name):
    path = _path(Sample(_OF_A_SLOT[0], (("slot", name),), 1))
    middle = path.removeprefix("condor.").removesuffix(".cpus")
    assert unquote(middle) == name
    assert all(middle.split(".")) and middle != "total" and not set(middle) & set("/; \n")


def test_long_values_fit_a_datagram_and_stay_apart():
    lines = {_line(jobs("日" * 2000 + end), "g") for end in "ab"}
    assert len(lines) == 2
    assert all(len(line.decode().encode()) <= 1432 for line in lines)


def test_long_values_fit_carbons_lines_and_file_names_and_stay_apart():
    names = ["日." * 20_000 + end for end in "ab"]
    paths = {_path(Sample(_OF_A_SLOT[0], (("slot", name),), 1)) for name in names}
    paths |= {_path(jobs(name)) for name in names}
    assert len(paths) == 4 and max(map(len, paths)) < 2000


@pytest.mark.parametrize(
    ("value", "text"), [(1e300, b"1e+300"), (-0.0, b"0"), (2**40, b"1099511627776")]
)
def test_a_number_is_short_and_has_no_needless_sign(value, text):
    assert _line(jobs("q", value), "g").startswith(b"stream_svc.jobs:" + text + b"|")


def test_datagrams_hold_whole_lines():
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.settimeout(30)
        DogStatsD(Address(*server.getsockname())).send(
            Push(0, [jobs(str(n), n) for n in range(300)])
        )
        lines = []
        while len(lines) < 300:
            datagram = server.recv(9000)
            assert len(datagram) <= 1432
            lines += datagram.decode().split("\n")
    assert lines == [f"stream_svc.jobs:{n}|g|#queue:{n},state:held" for n in range(300)]


@pytest.mark.parametrize(("queue", "count"), [("q", 1200), ("é" * 1000, 400)], ids=["many", "long"])
def test_pickle_frames_are_within_carbons_limits(queue, count):
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as thread:
        sink = Graphite(GraphiteAddress(Address(*server.getsockname()), plaintext=False))
        sending = thread.submit(sink.send, Push(7, [jobs(f"{queue}{n}") for n in range(count)]))
        points = []
        with server.accept()[0] as connection, connection.makefile("rb") as stream:
            while size := int.from_bytes(stream.read(4)):
                body = stream.read(size)
                assert size <= 2**20 and body[:2] == b"\x80\x02"
                assert "GLOBAL" not in {
                    operation.name for operation, *_ in pickletools.genops(body)
                }
                frame = pickle.loads(body)
                assert len(frame) <= 500
                points += frame
        sending.result()
    assert [point for _, point in points] == [(7, 1.5)] * count


def test_a_receiver_that_stops_reading_costs_a_bounded_wait(monkeypatch):
    monkeypatch.setattr(graphite, "TIMEOUT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as server:
        sink = Graphite(GraphiteAddress(Address(*server.getsockname()), plaintext=True))
        with pytest.raises(PushError, match="timed out") as failure:
            sink.send(Push(7, [jobs("q" * 5000)] * 10_000))
    assert 0 < failure.value.dropped <= 10_000


@pytest.mark.parametrize("name", ["graphite", "dogstatsd"])
async def test_a_dead_receiver_is_counted(name):
    async def gauges(*_):
        return Gauges({}, {})

    address, recorder, stop = Address("127.0.0.1", free_port()), Recorder((), 9, 9), asyncio.Event()
    sink = DogStatsD(address) if name == "dogstatsd" else Graphite(GraphiteAddress(address, False))
    stop.set()
    await Pusher(sink, recorder, gauges).run("r", 1, stop)
    assert recorder.totals()[catalog.PUSH_FAILURES] == {(name,): 1}
    assert recorder.totals()[catalog.PUSH_DROPPED][name,] >= len(catalog.RESULTS)


@pytest.mark.parametrize(
    "flags",
    [
        {"graphite": "udp://h:1"},
        {"graphite": "h"},
        {"dogstatsd": ":8125"},
        {"dogstatsd": "a..b:1"},
        {"compat": "condor"},
    ],
)
def test_a_wrong_address_or_profile_is_refused(flags):
    with pytest.raises(ValidationError):
        OutputSettings(**flags)


class Receiver:
    """Keeps each path's last value."""

    name, takes_increments = "graphite", False

    def __init__(self):
        self.last = {}

    def send(self, push):
        self.last |= {_path(sample): sample.value for sample in (*push.gauges, *push.totals)}

    def open_jobs(self):
        found = {path: n for path, n in self.last.items() if path.startswith("stream_svc.jobs;")}
        return {path.split("state=")[1].split(";")[0]: n for path, n in found.items()}


def pushing(receiver, stream):
    """A process's pusher, as a function that pushes once."""

    def push(has_left=False):
        own = {"p0": stream.operator}
        operators, released = ({}, own) if has_left else (own, {})
        gauges = for_pushing(operators, stream.recorder, stream.moment(), "graphite", released)
        pusher._push_all(gauges, "r")

    pusher = Pusher(receiver, stream.recorder, None)
    return push


def test_a_gauge_that_goes_just_after_a_restart_is_set_to_zero():
    receiver, stream = Receiver(), Tracked(graphite="127.0.0.1:1").send(event("submitted", 0))
    pushing(receiver, stream)()
    pushing(receiver, stream.restart().send(event("running", 1)))()
    assert receiver.open_jobs() == {"queued": 0, "running": 1}


def test_a_gauge_that_goes_just_before_a_handover_is_set_to_zero_and_others_are_left():
    receiver, stream = Receiver(), Tracked().send(event("submitted", 0), event("held", 0, "2"))
    push = pushing(receiver, stream)
    push()
    stream.send(event("failed", 1))
    push(has_left=True)
    assert receiver.open_jobs() == {"queued": 0, "held": 1}


def test_a_label_is_never_overwritten_by_a_tag_of_the_same_name():
    receiver, stream = Receiver(), Tracked(metric_label="stream,replica,name,job_name")
    labels = {"stream": "s", "replica": "x", "job_name": "j"}
    pushing(receiver, stream.send(event("held", 0, name="n", labels=labels)))()
    tags = "cluster=c;job_stream=s;job_replica=x;job_job_name=n;job_name=j"
    assert receiver.last[f"stream_svc.jobs;{tags};state=held;stream=p0"] == 1
    assert receiver.last[f"stream_svc.events_total;{tags};event=held;replica=r"] == 1
