"""Readers on S3, through a proxy that counts, holds and fails their requests."""

import http.client
import random
import subprocess
import sys
import threading

import pytest

from stream_svc.errors import ServiceError
from stream_svc.query import bucket_files
from stream_svc.query.database import read_lake
from tests.query.lakes import rows
from tests.support.commands import cli
from tests.support.events import event, json_lines
from tests.testbed.aws import Mock
from tests.testbed.install import installed
from tests.testbed.servers import Minio

IDS = "SELECT count(DISTINCT job_id) AS n FROM events"
BUSY = 503, "<Error><Code>SlowDown</Code><Message>Later</Message></Error>"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with installed(lambda: Minio(tmp_path_factory.mktemp("minio"))) as minio:
        yield minio


@pytest.fixture
def proxy(server, monkeypatch, no_outside_settings):
    """`on_range` may answer a request for a range in the store's place."""

    def answer(request):
        is_range = "Range" in request.headers
        if is_range and (instead := mock.on_range(request)):
            return instead
        store = http.client.HTTPConnection(server.endpoint.removeprefix("http://"))
        store.request(request.method, request.path, request.body.encode("latin-1"), request.headers)
        with store.getresponse() as response:
            body = response.read()
        store.close()
        mock.sizes += [len(body)] * is_range
        kept = ("Content-Range", "Content-Length", "ETag", "Last-Modified")
        return response.status, body, {k: v for k in kept if (v := response.headers[k])}

    with Mock() as mock:
        mock.answer, mock.on_range, mock.sizes = answer, lambda _: None, []
        for name, value in (server.variables | {"AWS_ENDPOINT_URL": mock.url}).items():
            monkeypatch.setenv(name, value)
        yield mock


@pytest.fixture
def url(server, proxy, monkeypatch):
    """Three files of events, of over 500 kB each, nearly all of it labels."""
    url, noise = server.new_lake(), random.Random(1)
    events = [
        event("submitted", number, str(number), labels={"x": noise.randbytes(500).hex()})
        for number in range(3000)
    ]
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint)
    for start in range(0, 3000, 1000):
        cli("ingest", "-", "--lake", url, stdin=json_lines(events[start : start + 1000]))
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
    return url


def test_only_the_columns_asked_for_are_read_and_files_in_parallel(url, proxy):
    together = threading.Barrier(3, timeout=30)

    def wait_for_the_others(request):
        if "=-" in request.headers["Range"]:
            together.wait()

    proxy.on_range = wait_for_the_others
    assert rows(url, IDS) == [{"n": 3000}]
    assert len(proxy.sizes) <= 6
    assert sum(proxy.sizes) < 250_000
    assert rows(url, "SELECT sum(length(labels.x))::INT AS n FROM events") == [{"n": 3_000_000}]
    assert sum(proxy.sizes) > 1_500_000


def test_a_passing_failure_is_retried_and_a_lasting_one_is_named(url, proxy, monkeypatch):
    faults = [BUSY, (404, "a proxy's page"), (206, "short", {"Content-Length": 99})]
    proxy.on_range = lambda _: faults and faults.pop()
    assert rows(url, IDS) == [{"n": 3000}]
    assert faults == []
    monkeypatch.setattr(bucket_files, "_PATIENCE_SECONDS", 0)
    proxy.on_range = lambda _: BUSY
    with pytest.raises(ServiceError, match=r"cannot read the lake: SlowDown: Later$"):
        rows(url, IDS)


def test_a_file_that_is_merged_away_starts_the_reading_again(url):
    attempts = []

    def read(database):
        database.attach(["events"])
        if not attempts:
            cli("compact", "--lake", url, "--older-than", "0s")
        attempts.append(len(database.snapshot.files("events")))
        return database.rows(IDS)

    assert read_lake(url, read, "UTC", 2**30) == [{"n": 3000}]
    assert attempts == [3, 1]


def test_a_program_ends_cleanly_while_files_are_still_read_ahead(url):
    program = (
        f"import stream_svc; lake = stream_svc.open_lake('{url}')\n"
        "print(len(lake.sql('FROM events LIMIT 1').fetchall()))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"1\n", b"")


def test_a_program_ends_only_once_other_threads_have_let_go_of_what_they_read(server, proxy):
    url = server.new_lake()
    cli("ingest", "-", "--lake", url)
    program = f"""
import os, threading
from pyarrow import fs
from stream_svc.query.bucket_files import BucketFiles
bucket = BucketFiles("{url}")
files, root = fs.PyFileSystem(bucket), bucket.root
held = [files.open_input_file(root + "/_meta/lake.json").read_buffer(1)]
late = threading.Timer(1, lambda: (os.write(1, b"freed"), held.clear()))
late.daemon = True
late.start()
"""
    assert subprocess.check_output([sys.executable, "-c", program], timeout=60) == b"freed"
