"""What `verify` finds in a lake that has been harmed, and that it finds nothing otherwise."""

import asyncio
import json

import pytest

from stream_svc.errors import HaltError
from stream_svc.lake import commit_log
from stream_svc.lake import findings as acknowledged
from tests.support.maintenance import compact, findings, verify, write
from tests.support.memory_store import MemoryStore
from tests.support.toy_stream import expected_rows, follow, globbed

FOLDER, STREAM = "rejects/date=1970-01-01", "kafka-t-p0-i1"
OLD_FILE = f"{FOLDER}/{STREAM}-0000000003.parquet"
MERGED_FILE = f"{FOLDER}/compacted-0000000001.parquet"
DAY = 86400


@pytest.fixture
async def store(monkeypatch):
    """Two streams. The commit that published OLD_FILE has been cleaned away."""
    monkeypatch.setattr(commit_log, "COMMITS_KEPT", 2)
    monkeypatch.setattr(commit_log, "FILES_PER_MANIFEST", 4)
    store = MemoryStore()
    await (await follow(store, 0, 20)).clean()
    await follow(store, 1, 4)
    assert len(await store.list(f"_meta/{STREAM}/commits")) == 2
    return store


def flipped(data):
    return data[:100] + bytes([data[100] ^ 1]) + data[101:]


def newest_commit(store):
    return max(key for key in store.objects if f"{STREAM}/commits" in key)


async def test_it_accounts_for_a_sound_lake_before_and_after_compaction_and_writes_nothing(store):
    for _ in range(2):
        before = dict(store.objects)
        verdict = await verify(store)
        assert store.objects == before
        assert [account.records("read") for account in verdict.streams] == [20, 4]
        assert (verdict.rows, verdict.findings, verdict.without_checksum) == (
            {"rejects": 24},
            [],
            0,
        )
        await compact(store)


@pytest.mark.parametrize("key", [OLD_FILE, MERGED_FILE])
@pytest.mark.parametrize(
    ("harm", "kind"),
    [(None, "missing"), (flipped, "damaged"), (lambda data: data[:-1], "damaged")],
    ids=["deleted", "flipped", "truncated"],
)
async def test_it_names_a_harmed_file(store, key, harm, kind):
    if key == MERGED_FILE:
        await compact(store)
    data = store.objects.pop(key)
    if harm:
        store.objects[key] = harm(data)
    [finding] = await findings(store)
    assert finding.startswith(f"{kind}: {key} ")
    assert not await findings(store, first_date="1970-01-02")


@pytest.mark.parametrize(
    "key",
    [
        f"{FOLDER}/copy.parquet",
        f"{FOLDER}/.copy.parquet",
        f"{FOLDER}/notes.txt",
        f"{FOLDER}/inner/{STREAM}-0000000003.parquet",
        f"{FOLDER}/{STREAM}-0000000001.parquet",
        f"{FOLDER}/{STREAM}-0000000099.parquet",
        f"{FOLDER}/kafka-u-p0-i1-0000000003.parquet",
        f"{FOLDER}/compacted-0000000007.parquet",
        f"rejects/date=2001-01-01/{STREAM}-0000000003.parquet",
        f"jobs/date=1970-01-01/{STREAM}-0000000003.parquet",
        "rejects/backup/x.parquet",
        "events/x.parquet",
    ],
)
async def test_it_names_a_stray_file(store, key):
    store.objects[key] = store.objects[OLD_FILE]
    store.objects[f"{FOLDER}/.DS_Store"] = b""
    assert await findings(store) == [f"stray: {key} was published by no commit"]


async def test_a_merged_file_that_comes_back_is_doubled_until_the_next_compaction(store):
    data = store.objects[OLD_FILE]
    await compact(store)
    store.objects[OLD_FILE] = data
    [finding] = await findings(store)
    assert finding.startswith(f"doubled: {OLD_FILE}")
    done = await compact(store)
    assert (done.removed, done.removed_again) == ({}, 1)
    assert not await findings(store)


async def test_a_lost_merged_file_is_made_again_from_a_backup_of_its_inputs(store):
    backup = {key: store.objects[key] for key in await store.list(FOLDER)}
    await compact(store)
    await follow(store, 0, 24)
    del store.objects[MERGED_FILE]
    store.objects |= backup
    assert await findings(store) == [f"missing: {MERGED_FILE} was committed, and is not there"]
    await store.delete(await store.list(f"_meta/compaction/{FOLDER}"))
    assert not await findings(store)
    await compact(store)
    assert globbed(store.objects) == expected_rows(0, 24) + expected_rows(1, 4)
    assert not await findings(store)


async def test_a_merged_file_whose_intent_is_lost_is_no_stray():
    store = MemoryStore()
    await follow(store, 0, 8)
    await compact(store)
    [intent] = await store.list(f"_meta/compaction/{FOLDER}")
    del store.objects[intent]
    found = await findings(store)
    assert found[0] == f"missing: {intent} is not there, and {MERGED_FILE} comes of it"
    assert all(finding.startswith("missing") for finding in found)


async def test_a_copy_of_a_stream_s_folder_is_a_stray_that_compaction_keeps(store):
    keys = await store.list(f"_meta/{STREAM}")
    copy = {key.replace(STREAM, f"{STREAM}.bak"): store.objects[key] for key in keys}
    store.objects |= copy | {"_meta/notes/repair.txt": b""}
    assert await findings(store) == [f"stray: _meta/{STREAM}.bak is a copy, and no stream"]
    assert not (await compact(store)).left_alone
    assert copy.items() <= store.objects.items()


@pytest.mark.parametrize("folder", [f"{STREAM}/commits", "manifests", f"compaction/{FOLDER}"])
async def test_a_newer_format_is_not_called_damage(store, folder):
    if folder != "manifests":
        await compact(store)
    store.objects[max(await store.list(f"_meta/{folder}"))] = b'{"format_version": 99}'
    with pytest.raises(HaltError, match="upgrade stream-svc"):
        await verify(store)


async def test_without_manifests_the_row_counts_still_tell(store):
    await store.delete(await store.list("_meta/manifests"))
    verdict = await verify(store)
    assert verdict.without_checksum and not verdict.findings
    del store.objects[OLD_FILE]
    assert await findings(store) == [f"unbalanced: {FOLDER} has 2 rows too few of {STREAM}"]


async def test_it_names_harmed_bookkeeping(store):
    await compact(store)
    sound, commit = dict(store.objects), newest_commit(store)
    state = json.loads(sound[commit])["state"][0]["key"]
    [intent] = await store.list(f"_meta/compaction/{FOLDER}")
    for key, data in [(commit, b"{"), (state, b"x"), (state, None), (intent, b"{"), (intent, None)]:
        store.objects = {k: v for k, v in (sound | {key: data}).items() if v}
        assert any(key in finding for finding in await findings(store)), (key, data)
    store.objects = {key: data for key, data in sound.items() if key != commit}
    assert any("newer than any commit" in finding for finding in await findings(store))


@pytest.mark.parametrize(
    ("old", "new", "text"),
    [
        (b'"read":20', b'"read":19', "has read 19 records, and accounts for 20"),
        (b'"rejected":20', b'"accepted":20', "has 0 rows in events for 20 records"),
        (b'"next_offset":20', b'"next_offset":12', "has read 20 records from 12 offsets"),
    ],
)
async def test_counts_must_add_up(store, old, new, text):
    key = newest_commit(store)
    store.objects[key] = store.objects[key].replace(old, new)
    assert f"unbalanced: {STREAM} {text}" in await findings(store)


async def test_an_unpublished_file_is_waited_for_and_then_reported(store):
    [*_, file] = json.loads(store.objects[newest_commit(store)])["files"]
    data = store.objects.pop(file["visible"])
    assert await findings(store, wait_seconds=0.01) == [
        f"unfinished: {file['visible']} is committed, and not yet published"
    ]
    waiting = asyncio.create_task(findings(store, wait_seconds=100))
    await asyncio.wait([waiting], timeout=0.3)
    store.objects[file["visible"]] = data
    assert await waiting == []


def at(offset, partition=0):
    return {"source": "t", "source_partition": partition, "source_offset": offset}


@pytest.mark.parametrize("compacted", [False, True])
async def test_an_offset_has_one_row_across_tables_and_dates(compacted):
    store, far = MemoryStore(), 2**40
    for time in (0, 1):
        events = [at(far + time) | {"time": time}]
        await write(store, STREAM, {"read": 1, "accepted": 1}, events=events)
    reject = at(far + 1) | {"received_at": 5 * DAY * 10**6}
    await write(store, STREAM, {"read": 1, "rejected": 1}, rejects=[reject])
    if compacted:
        await compact(store)
    [finding] = await findings(store)
    assert finding.startswith(f"doubled: offset {far + 1} of {STREAM} has a second row in rejects/")


async def test_incarnations_lines_of_files_and_slots_may_share_a_position():
    store = MemoryStore()
    for incarnation in (1, 2, 3):
        await follow(store, 0, 8, incarnation=incarnation)
    lines = [at(1, partition=None) | {"time": 0}] * 2
    await write(store, "ingest", {"read": 2, "accepted": 2}, events=lines)
    counts = {"read": 1, "accepted": 1, "other": 1}
    await write(store, "kafka-t-p1-i1", counts, slots=[at(1, 1) | {"time": 0}] * 2)
    assert not await findings(store, with_jobs=False)
    await compact(store)
    assert len(await store.list(FOLDER)) == 3
    assert not await findings(store, with_jobs=False)


@pytest.mark.parametrize(
    ("second", "is_twice"),
    [
        ({"ended_at": DAY - 2}, True),
        ({"ended_at": DAY + 3}, True),
        ({"ended_at": DAY - 1, "submitted_at": None}, True),
        ({"ended_at": DAY + 4}, False),
        ({"ended_at": DAY + 1, "submitted_at": DAY - 1}, False),
        ({"ended_at": DAY - 2, "cluster": "other"}, False),
    ],
    ids=["same", "past midnight", "no start", "later", "id reused at once", "another cluster"],
)
async def test_a_job_ends_once(second, is_twice):
    store, first = MemoryStore(), {"cluster": "c", "job_id": "7", "submitted_at": 0}
    for stream, job in (("ingest", {"ended_at": DAY - 2}), (STREAM, second)):
        row = {k: v * 10**6 if isinstance(v, int) else v for k, v in (first | job).items()}
        await write(store, stream, jobs=[row])
    found = [finding.partition(",")[0] for finding in await findings(store)]
    date = f"1970-01-0{1 + second['ended_at'] // DAY}"
    assert found == [f"ended twice: {date} has 1: job 7 of cluster c"] * is_twice


async def test_acknowledged_endings_are_no_finding_until_there_is_one_more():
    store = MemoryStore()

    async def end_twice(*job_ids):
        rows = [{"cluster": "c", "job_id": str(id), "ended_at": id} for id in job_ids]
        await write(store, "ingest", jobs=rows * 2)

    await end_twice(*range(12), DAY * 10**6 + 10**7)
    first, second = await findings(store)
    assert first.startswith("ended twice: 1970-01-01 has 12: job 0 of cluster c, at 1970-01-01T")
    assert first.endswith("; and more")
    store.objects[acknowledged.ACKNOWLEDGED_KEY] = (
        f"\ufeff{first}\r\nBilled once.\n".encode() + b"\xff\n"
    )
    assert await findings(store) == [second]
    store.objects[acknowledged.ACKNOWLEDGED_KEY] += second.encode()
    await compact(store)
    verdict = await verify(store)
    assert (verdict.findings, verdict.acknowledged) == ([], 13)
    await end_twice(12)
    [third] = await findings(store)
    assert third.startswith("ended twice: 1970-01-01 has 13:")
    store.objects[acknowledged.ACKNOWLEDGED_KEY] = (
        f"{third}\n".encode() + store.objects[acknowledged.ACKNOWLEDGED_KEY]
    )
    assert not await findings(store)


@pytest.mark.parametrize("compacted", [False, True])
async def test_a_mapped_record_may_give_no_row_or_several_but_none_twice(compacted):
    def event(name, time):
        return at(7) | {"cluster": "c", "job_id": "j", "event": name, "time": time}

    store = MemoryStore()
    first = {"read": 3, "skipped": 2, "extra": 2, "accepted": 2, "rejected": 1}
    events = [event("submitted", 0), event("running", 0)]
    await write(store, STREAM, first, events=events, rejects=[at(7) | {"received_at": 0}])
    later = {"extra": 1, "accepted": 1}
    await write(store, STREAM, later, events=[event("succeeded", DAY * 10**6)])
    assert await findings(store, with_jobs=False) == []
    await write(store, STREAM, later, events=[event("running", 0)])
    await write(store, STREAM, {"read": 2, "skipped": 1})
    if compacted:
        await compact(store)
    assert await findings(store) == [
        f"unbalanced: {STREAM} has read 5 records, and accounts for 4",
        f"doubled: events/date=1970-01-01 has a second row for 1 of the events of {STREAM}",
    ]
