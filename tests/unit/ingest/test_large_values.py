"""Cutting batches by their bytes changes no row."""

import os
import random
import tempfile

import pytest

from stream_svc.adapters import chunks
from stream_svc.adapters.kit.base import Options, Translated
from stream_svc.adapters.slurm import adapter as slurm
from stream_svc.adapters.translator import Translator
from stream_svc.columnar import sizes
from stream_svc.engine import batch, engine, histories
from stream_svc.engine.state import keyed_rows
from stream_svc.errors import ServiceError
from stream_svc.forward.metrics import ForwardRecorder
from stream_svc.forward.sources.pipe import Pipe
from stream_svc.ingest import spool
from stream_svc.lake import encoding, flush, spill
from tests.support.engine import Driver
from tests.support.events import event, json_lines
from tests.support.oracle import SECOND
from tests.support.rows import JOB_TABLES, in_any_order, lake_rows
from tests.support.scheduler_files import NOW, Feed, import_files
from tests.unit.adapters.test_armada import T, framed


def shrink_batches(monkeypatch, size=10_000):
    for module in (sizes, batch, engine, histories, keyed_rows, encoding, flush, spool):
        monkeypatch.setattr(module, "BATCH_BYTES", size)
    monkeypatch.setattr(spill, "_KEPT_BYTES", 0)
    monkeypatch.setattr(spool, "_MOST_UNPACKED_BYTES", 0)


def label(seed):
    return {"k": random.Random(seed).randbytes(1500).hex()}


async def test_the_tables_are_the_same_however_an_import_is_cut(tmp_path, monkeypatch):
    events = []
    for job, samples in enumerate([0, 12, 1, 9]):
        own = [event("submitted"), event("running", 1, hosts=["a", "b"]), event("succeeded", 99)]
        own += [event("usage", 2 + n, memory_used_bytes=n) for n in range(samples)]
        own += [event("held", 100 + n) for n in range(samples)]  # late
        events += [one | {"job_id": str(job), "labels": label(n)} for n, one in enumerate(own)]
    events += [event("submitted", 5, job_id=f"open{n}", labels=label(n)) for n in range(12)]
    events *= 2
    random.Random(1).shuffle(events)
    (tmp_path / "first").write_bytes(json_lines(events))
    (tmp_path / "last").write_bytes(json_lines(event("failed", 9, f"open{n}") for n in range(12)))

    async def tables(lake, **settings):
        for name in ("first", "last"):
            await import_files(lake, tmp_path / name, **settings)
        return {table: in_any_order(lake_rows(lake, table)) for table in JOB_TABLES}

    whole = await tables(tmp_path / "whole")
    shrink_batches(monkeypatch)
    assert await tables(tmp_path / "cut", memory_budget="1kB") == whole
    assert len(whole["jobs"]) == 16


async def test_no_room_for_the_temporary_file_is_a_clear_error(tmp_path, lake, monkeypatch):
    shrink_batches(monkeypatch)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    (tmp_path / "f").write_bytes(json_lines([event("submitted", labels=label(1))]))
    with pytest.raises(ServiceError, match="Set TMPDIR"):
        await import_files(lake, tmp_path / "f")


def test_events_that_share_a_large_value_come_in_small_chunks():
    shared = {"queue": "q" * 60_000}
    items = (Translated("f", n, event("submitted", n) | shared) for n in range(2000))
    found = [(len(chunk.events), chunk.events.nbytes) for chunk in chunks.in_chunks(items, 0)]
    assert sum(count for count, _ in found) == 2000
    assert max(size for _, size in found) < 2 * sizes.BATCH_BYTES


def test_armadas_rejects_do_not_each_keep_a_name_that_is_too_long():
    events = [{12: {4: f"j{n}", 5: "r"}, 18: {1: T}} for n in range(20)]
    feed = Feed("armada").call(framed({1: "q" * 70_000, 2: "set", 5: events}))
    assert [(row.get("payload"), "64 KiB" in row["reason"]) for row in feed.rejects] == [
        (None, True)
    ] * 20


@pytest.mark.parametrize("ending", ["cancelled", "lost"])
def test_jobs_with_large_state_end_a_few_at_a_time(ending, monkeypatch):
    shrink_batches(monkeypatch)
    driver = Driver(window=0, lost_after=10 * SECOND)
    driver.send(NOW, *(event("submitted", job_id=str(n), labels=label(n)) for n in range(20)))
    if ending == "lost":
        driver.admit([], [NOW + 11 * SECOND])
    else:
        driver.admit([event(ending, 1, job_id=str(n)) for n in range(20)], [NOW] * 20)
    driver.apply()
    assert 0 < len(driver.tables["jobs"]) < 6
    while driver.engine.has_more_due:
        driver.apply()
    found = {row["job_id"]: (row["state"], dict(row["labels"])) for row in driver.tables["jobs"]}
    assert found == {str(n): (ending, label(n)) for n in range(20)}


async def test_a_pipe_gives_long_host_lists_over_several_rounds(tmp_path, monkeypatch):
    monkeypatch.setattr(slurm, "_HOST_BYTES_IN_A_ROUND", 42_000)
    rows = (b"%d|COMPLETED|1700000000|1700000001|1700000002|r[0-9]n[1-100]\n" % n for n in range(9))
    data = b"JobID|State|Submit|Start|End|NodeList\n" + b"".join(rows)
    os.mkfifo(path := tmp_path / "pipe")
    pipe, pieces = Pipe(str(path), Translator(Options(), None, {}), ForwardRecorder()), []
    await pipe.open(None)
    path.write_bytes(data)
    while not pipe.has_ended:
        pieces += [piece.stream.read() for piece in await pipe.read()]
    assert b"".join(pieces) == data
    assert max(piece.count(b"COMPLETED") for piece in pieces) <= 3
