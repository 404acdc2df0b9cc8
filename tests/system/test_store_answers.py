"""Answers that real stores give, and that do not mean what they seem to."""

import itertools

import pytest
from aiohttp import web

from stream_svc import backoff
from stream_svc.errors import FencedError, HaltError, UnavailableError
from stream_svc.lake.opening import open_lake
from stream_svc.lake.store import Store
from tests.support.commands import cli
from tests.support.maintenance import compact, findings
from tests.support.toy_stream import expected_rows, follow, globbed
from tests.testbed.fake_s3 import error, success
from tests.testbed.install import installed
from tests.testbed.seaweedfs import SeaweedFs, racy_weed

DELETED = "<DeleteResult><Deleted><Key>any</Key></Deleted></DeleteResult>"
ANSWERS = {
    "409 OperationAborted": ("put", lambda: error(409, "OperationAborted")),
    "409 ConditionalRequestConflict": ("put", lambda: error(409, "ConditionalRequestConflict")),
    "412 for an absent key": ("put", lambda: error(412, "PreconditionFailed")),
    "200 to a lost put": ("put", success),
    "200 and no body to a failed copy": ("copy", success),
    "200 and an error to a copy": ("copy", lambda: error(200, "AccessDenied")),
    "404 to a copy of what is there": ("copy", lambda: error(404, "NoSuchKey")),
    "200 to a lost delete": ("delete", lambda: web.Response(text=DELETED)),
    "a proxy's 404": ("head", lambda: web.Response(status=404)),
}


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(backoff, "FIRST_PAUSE_SECONDS", 1e-4)


async def opened(url, patience_seconds=30):
    return Store((await open_lake(url)).backend, lambda _: None, patience_seconds)


def objects_of(fake_s3, url):
    prefix = url.removeprefix("s3://lakes/")
    return {key: data for key, data in fake_s3.objects.items() if key.startswith(prefix)}


@pytest.mark.parametrize("answer", ANSWERS)
async def test_no_row_is_lost_to_a_misleading_answer_at_any_write(fake_s3, answer):
    kind, response = ANSWERS[answer]
    for number in itertools.count():
        store, calls = await opened(url := fake_s3.new_lake()), itertools.count(-number)
        fake_s3.intercept = lambda call, _, calls=calls: (
            response() if call == kind and next(calls) == 0 else None
        )
        await follow(store, 0, 4)
        assert not (await compact(store)).left_alone
        was_planted, fake_s3.intercept = next(calls) > 0, lambda *_: None
        assert globbed(objects_of(fake_s3, url)) == expected_rows(0, 4), number
        assert not await findings(store)
        if not was_planted:
            break
    assert number >= 3


async def test_sources_stay_for_as_long_as_copies_fail(fake_s3):
    store = await opened(url := fake_s3.new_lake(), patience_seconds=0)
    for work in (lambda: follow(store, 0, 4), lambda: compact(store)):
        fake_s3.intercept = lambda call, key: (
            success() if call == "copy" and key not in fake_s3.objects else None
        )
        with pytest.raises(UnavailableError, match="does not have it whole"):
            await work()
        fake_s3.intercept = lambda *_: None
        await work()
        assert globbed(objects_of(fake_s3, url)) == expected_rows(0, 4)


async def test_a_merge_is_not_published_while_its_inputs_will_not_go(fake_s3):
    store = await opened(url := fake_s3.new_lake(), patience_seconds=0)
    await follow(store, 0, 4)

    def once_it_has_an_intent(call, _):
        has_intent = any("/compaction/rejects/" in key for key in fake_s3.objects)
        return web.Response(text=DELETED) if call == "delete" and has_intent else None

    fake_s3.intercept = once_it_has_an_intent
    with pytest.raises(UnavailableError, match="still has rejects/"):
        await compact(store)
    assert globbed(objects_of(fake_s3, url)) == expected_rows(0, 4)


async def test_a_store_that_refuses_head_works(fake_s3):
    fake_s3.intercept = lambda call, _: web.Response(status=403) if call == "head" else None
    await follow(await opened(url := fake_s3.new_lake(), patience_seconds=0), 0, 4)
    assert globbed(objects_of(fake_s3, url)) == expected_rows(0, 4)


async def test_a_listing_that_lacks_the_new_commit_is_no_proof_of_being_the_newest(fake_s3):
    store = await opened(fake_s3.new_lake())
    fake_s3.intercept = lambda call, _: error(200, "Unknown") if call == "list" else None
    with pytest.raises(FencedError, match="listing lacks commit 1"):
        await follow(store, 0, 4)


async def test_a_claim_after_a_compaction_gets_past_seaweedfs_400(seaweedfs):
    store = await opened(seaweedfs.new_lake(), patience_seconds=5)
    await follow(store, 0, 4)
    await compact(store)
    writer = await follow(store, 0, 8)
    assert writer.last.records["rejected"] == 8
    assert not await findings(store)


async def test_a_store_that_ignores_put_if_absent_is_refused_and_left_as_it_was(fake_s3):
    await open_lake(url := fake_s3.new_lake())
    before = dict(fake_s3.objects)
    fake_s3.has_put_if_absent = False
    for lake in (url, fake_s3.new_lake()):
        with pytest.raises(HaltError, match="ignores put-if-absent"):
            await open_lake(lake)
    assert fake_s3.objects == before


def test_a_store_whose_put_if_absent_is_not_atomic_is_refused(tmp_path, monkeypatch):
    with installed(lambda: SeaweedFs(tmp_path, racy_weed)) as server:
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)
        lake = server.new_lake()
        assert "is not atomic" in cli("ingest", "-", "--lake", lake, status=1)
        assert "there is no lake" in cli("verify", "--lake", lake, status=1)


async def test_a_directory_does_not_take_another_file_for_the_published_one(lake):
    store = await opened(str(lake))
    await store.create("source", b"committed")
    await store.create("target", b"other")
    with pytest.raises(HaltError, match="target differs from its source"):
        await store.publish("source", "target", len(b"committed"))
