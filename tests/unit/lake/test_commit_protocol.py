"""The product's writer over a store in memory, killed, frozen and failed at every call."""

import asyncio
import itertools
import json

import numpy as np
import pytest

from stream_svc import backoff
from stream_svc.codecs.decoder import Decoder
from stream_svc.codecs.framing import frame
from stream_svc.errors import FencedError, HaltError, UnavailableError
from stream_svc.lake import commit_log, flush
from stream_svc.lake.format import SourcePosition
from stream_svc.lake.store import Store
from stream_svc.lake.writer import StreamWriter
from stream_svc.metrics.recorder import Recorder
from stream_svc.model.tables import with_source
from stream_svc.stream.operator import StreamOperator
from tests.support.engine import Driver
from tests.support.events import as_json, event
from tests.support.memory_store import MemoryStore
from tests.support.oracle import Oracle
from tests.support.rows import JOB_TABLES, SOURCE, in_any_order

EVENTS = [
    event(name, at * 10 + int(job), job)
    for at, name in enumerate(["submitted", "running", "succeeded"])
    for job in "12"
]
EXPECTED = Oracle.of_one_arrival(EVENTS).tables


@pytest.fixture(autouse=True, params=[2**18, 0], ids=["bundles", "deltas"])
def form_of_the_state(request, monkeypatch):
    monkeypatch.setattr(flush, "_BUNDLE_BYTES", request.param)


class KilledError(Exception):
    pass


async def consume(store, per_flush=3):
    """What a replica does with a partition that holds EVENTS."""
    writer = StreamWriter(Store(store, lambda _: None), "s")
    await writer.claim()
    operator = StreamOperator(await writer.load_engine(Driver().rules), Recorder((), 100, 100))
    for start in range(writer.last.progress.next_offset or 0, len(EVENTS), per_flush):
        offsets = np.arange(start, min(start + per_flush, len(EVENTS)))
        decoded = Decoder("c").decode(frame([as_json(EVENTS[at]) for at in offsets]))
        operator.admit(with_source(decoded.events, "t", 0, offsets), offsets, decoded.positions)
        is_last = offsets[-1] == len(EVENTS) - 1
        operator.apply(at_least=len(operator.engine.reorder_buffer) - (not is_last))
        progress = SourcePosition(next_offset=int(offsets[-1]) + 1)
        await writer.write(
            operator.checkpoint(progress, snapshot=writer.wants_snapshot(), remember_bytes=10**9)
        )
    await writer.clean()
    return writer


def is_exact(store):
    return all(in_any_order(store.rows(t, SOURCE)) == in_any_order(EXPECTED[t]) for t in JOB_TABLES)


def store_that(action, at_call, when):
    """A store that awaits `action` at its nth call, before or after the call has its effect."""
    store, calls = MemoryStore(), itertools.count()

    async def hook(call, key):
        if next(calls) == at_call:
            await action(store)

    setattr(store, when, hook)
    return store


async def every_fault():
    store, calls = MemoryStore(), []

    async def count(*call):
        calls.append(call)

    store.before = count
    await consume(store)
    assert is_exact(store)
    return list(itertools.product(range(len(calls)), ["before", "after"]))


async def test_a_kill_at_any_call_loses_and_doubles_nothing():
    async def kill(_):
        raise KilledError

    for fault in await every_fault():
        store = store_that(kill, *fault)
        with pytest.raises(KilledError):
            await consume(store)
        await consume(MemoryStore(store.objects), per_flush=4)
        assert is_exact(store), fault


async def test_a_lost_request_or_answer_at_any_call_is_retried_to_the_same_end(monkeypatch):
    async def fail(_):
        raise UnavailableError("timed out")

    monkeypatch.setattr(backoff, "FIRST_PAUSE_SECONDS", 0)
    for fault in await every_fault():
        store = store_that(fail, *fault)
        writer = await consume(store)
        assert is_exact(store), fault
        assert writer.last.records == {"read": 6, "accepted": 6}


async def first_inexact_freeze(monkeypatch):
    """Freeze a writer at each call while another does all the work and cleans the log."""

    async def take_over(store):
        await consume(MemoryStore(store.objects), per_flush=2)
        await consume(MemoryStore(store.objects))

    monkeypatch.setattr(commit_log, "COMMITS_KEPT", 1)
    for fault in await every_fault():
        store = store_that(take_over, *fault)
        await asyncio.gather(consume(store), return_exceptions=True)
        await consume(MemoryStore(store.objects))
        if not is_exact(store):
            return fault
    return None


async def test_a_writer_that_wakes_after_a_takeover_is_fenced(monkeypatch):
    assert await first_inexact_freeze(monkeypatch) is None


async def test_that_fence_is_the_check_for_a_newer_commit(monkeypatch):
    async def no_check(*_):
        pass

    monkeypatch.setattr(commit_log.CommitLog, "check_is_newest", no_check)
    assert await first_inexact_freeze(monkeypatch)


async def test_a_fenced_writer_says_so():
    store = MemoryStore()
    first = await consume(store)
    await consume(store)
    with pytest.raises(FencedError):
        await commit_log.CommitLog(store, "s").commit(commit_log.successor(first.last))


async def test_cleaning_leaves_the_last_commits_and_what_the_newest_names():
    store = MemoryStore()
    for _ in range(105):
        writer = await consume(store)
    named = [file.key for file in writer.last.state] + [file.staged for file in writer.last.files]
    assert await store.list("_meta/s/staged") == sorted(set(named))
    assert len(await store.list("_meta/s/commits")) == 100


def newest_commit(objects):
    return max(key for key in objects if "/commits/" in key)


def state_file(objects):
    return json.loads(objects[newest_commit(objects)])["state"][0]["key"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda o: [o.pop(key) for key in list(o) if "/commits/" in key], "newer than any commit"),
        (lambda o: o.pop(newest_commit(o)), "remove every file of s that is numbered above 2"),
        (lambda o: o.update({f"{newest_commit(o)}.bad": o.pop(newest_commit(o))}), "is missing"),
        (lambda o: o.update({newest_commit(o): b"{"}), "is damaged"),
        (lambda o: o.update({newest_commit(o): b"{}"}), "is damaged .it holds commit 0"),
        (lambda o: o.update({newest_commit(o): b'{"format_version": 99}'}), "upgrade stream-svc"),
        (lambda o: o.update({state_file(o): b"junk"}), "state file .* is damaged"),
        (lambda o: o.pop(state_file(o)), "state file .* is missing"),
    ],
)
async def test_a_damaged_stream_halts_and_adds_no_row(damage, message):
    store = MemoryStore()
    await consume(store)
    damage(store.objects)
    with pytest.raises(HaltError, match=message):
        await consume(store)
    assert is_exact(store)


async def test_an_upload_that_timed_out_never_has_the_name_that_is_committed(monkeypatch):
    """It may land after compaction has removed that name, and let the file be published again."""
    store, timed_out = MemoryStore(), []

    async def time_out_once(call, key):
        if call == "create" and "/staged/" in key and not timed_out:
            timed_out.append(key)
            raise UnavailableError("timed out")

    monkeypatch.setattr(backoff, "FIRST_PAUSE_SECONDS", 0)
    store.before = time_out_once
    await consume(store)
    commits = [store.objects[key].decode() for key in await store.list("_meta/s/commits")]
    assert is_exact(store)
    assert not any(timed_out[0] in commit for commit in commits)
