"""Small state is stored as one bundle, which the next flush replaces whole."""

import os
from collections import Counter

import pyarrow as pa
import pytest

from stream_svc.engine.engine import Checkpoint
from stream_svc.lake.findings import FindingKind
from stream_svc.lake.flush import Flush
from stream_svc.lake.format import SourcePosition, kafka_stream
from stream_svc.lake.store import Store
from stream_svc.lake.writer import StreamWriter
from stream_svc.maintenance.stream_audit import audit_streams
from tests.support.memory_store import MemoryStore

STREAM = kafka_stream("t", 0, 1)


@pytest.fixture
def backend():
    return MemoryStore()


@pytest.fixture
async def writer(backend):
    await (writer := StreamWriter(Store(backend, print), STREAM)).claim()
    return writer


async def write(writer, held=b"h", jobs=b"j", seen=b"s", **side_state):
    parts = ([pa.record_batch({"x": [value]})] if value else [] for value in (held, jobs, seen))
    state, snapshot = Checkpoint(0, *parts), writer.wants_snapshot()
    await writer.write(Flush({}, Counter(), state, snapshot, SourcePosition(), side_state))


async def stored(reader):
    values = [
        (part, batch["x"][0].as_py())
        async for saved in reader.checkpoints()
        for part in ("held", "jobs", "seen")
        for batch in getattr(saved, part)
    ]
    return values, await reader.side_state()


def staged(backend):
    return [data for key, data in backend.objects.items() if "/staged/" in key]


async def test_small_state_takes_one_upload_and_one_download(backend, writer):
    await write(writer, sample=b"n")
    assert len(staged(backend)) == 1
    calls = []

    async def count(call, key):
        calls.append(call)

    backend.before = count
    parts = [("held", b"h"), ("jobs", b"j"), ("seen", b"s")]
    assert await stored(writer.reader) == (parts, {"sample": b"n"})
    assert calls == ["get"]


@pytest.mark.parametrize("jobs", [b"j", os.urandom(2**19)], ids=["still small", "grown"])
async def test_unchanged_side_state_keeps_no_outdated_event(backend, writer, jobs):
    name = os.urandom(16)
    await write(writer, held=name, sets=b"declared", gone=b"x")
    assert any(name in data for data in staged(backend))
    await write(writer, held=None, jobs=jobs, gone=b"")
    await writer.clean()
    assert not any(name in data for data in staged(backend))
    assert await stored(writer.reader) == ([("jobs", jobs), ("seen", b"s")], {"sets": b"declared"})


async def test_state_that_has_grown_is_stored_by_its_changes(writer):
    await write(writer, jobs=(large := os.urandom(2**19)))
    await write(writer, held=b"later", jobs=b"changed", seen=None)
    values, _ = await stored(writer.reader)
    assert values == [("held", b"later"), ("jobs", large), ("jobs", b"changed"), ("seen", b"s")]
    assert len({file.key for file in writer.last.state}) == 4


async def test_a_reader_has_ten_flushes_in_which_to_read_a_commits_state(backend, writer):
    readers = []
    for number in range(50):
        await write(writer, jobs=b"%d" % number)
        readers.append(writer.reader)
        if number % 7 == 0:
            await writer.clean_behind_readers()  # as before a replica's merge
        if number >= 10:
            assert ("jobs", b"%d" % (number - 10)) in (await stored(readers[-11]))[0]
        assert len(staged(backend)) <= 20


@pytest.mark.parametrize(
    ("damage", "kind"),
    [
        (lambda data: None, FindingKind.MISSING),
        (lambda data: data[:-1], FindingKind.DAMAGED),
        (lambda data: data[:100], FindingKind.DAMAGED),
        (lambda data: data[::-1], FindingKind.DAMAGED),
    ],
)
async def test_a_harmed_bundle_is_one_finding(backend, writer, damage, kind):
    await write(writer, held=None, sample=b"n")
    key = writer.last.state[0].key
    if data := damage(backend.objects.pop(key)):
        backend.objects[key] = data
    audit = (await audit_streams(Store(backend, print), [STREAM]))[STREAM]
    assert [(one.kind, key in one.text) for one in audit.findings] == [(kind, True)]
