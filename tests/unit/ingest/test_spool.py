import numpy as np
import pyarrow as pa
import pytest

from stream_svc.adapters.chunks import in_chunks
from stream_svc.adapters.kit.base import Translated
from stream_svc.ingest import feeder, importer, spool
from stream_svc.lake.writer import StreamWriter
from tests.support.events import event, json_lines, simulated
from tests.support.rows import in_any_order, lake_rows
from tests.support.scheduler_files import import_files, lake_jobs


@pytest.mark.parametrize("unpacked_bytes", [0, 2**30])
def test_slices_have_each_wanted_event_once_and_in_order(unpacked_bytes, monkeypatch):
    monkeypatch.setattr(spool, "_PACKED_AT_ONCE", 70)
    monkeypatch.setattr(spool, "_MOST_UNPACKED_BYTES", unpacked_bytes)
    rng, events = np.random.default_rng(1), simulated(600)
    items = [Translated(f"f{n // 50}", n, events[at]) for n, at in enumerate(rng.permutation(600))]
    read, wanted = spool.Spool(in_chunks(items, 0)), rng.random(600) < 0.8
    slices = [rows for _, rows in read.in_slices(read.histories.slices(wanted, 100).of_row)]
    lines = [rows["source_offset"].to_pylist() for rows in slices]
    assert len(slices) > 3
    assert all(some == sorted(some) for some in lines)
    assert pa.concat_batches(slices).sort_by("source_offset") == read.whole().events.filter(wanted)
    ids = [set(rows["job_id"].to_pylist()) for rows in slices]
    assert sum(map(len, ids)) == len(set.union(*ids))


async def test_a_snapshot_from_before_a_stored_ending_changes_no_job(lake, tmp_path):
    async def add(*events):
        (tmp_path / "f").write_bytes(json_lines(events))
        return (await import_files(lake, tmp_path / "f", dedup_window="0s"))[1]

    await add(event("submitted", 0), event("running", 10), event("succeeded", 200_000))
    jobs = lake_jobs(lake)
    assert +await add(event("submitted", 1), event("running", 11)) == {"events": 2}
    assert lake_jobs(lake) == jobs
    assert +await add(event("submitted", 200_001)) == {"events": 1}


@pytest.mark.parametrize("earlier_job_has_ended", [False, True])
async def test_forgetting_early_changes_no_row(earlier_job_has_ended, tmp_path, monkeypatch):
    first = [event(name, at, job_id="old") for at, name in enumerate(["submitted", "running"])]
    if earlier_job_has_ended:
        first += [event("submitted", 0, job_id="done"), event("cancelled", 5, job_id="done")]
    large = [event("succeeded", 9, job_id="old"), event("submitted", 10, job_id="open")]
    large += [event(name, 20 + n, job_id=f"j{n}") for n in range(6) for name in ("held", "failed")]
    large += [event("usage", 99, job_id="done", memory_used_bytes=1)]
    last = [event("submitted", 200, job_id="old"), event("failed", 201, job_id="open")]
    monkeypatch.setattr(importer, "SLICE_EVENTS", 4)
    monkeypatch.setattr(StreamWriter, "wants_snapshot", lambda _: False)
    found = []
    for bytes_per_event in (0, 2**40):
        monkeypatch.setattr(feeder, "_REMEMBERED_BYTES_PER_EVENT", bytes_per_event)
        lake = tmp_path / str(bytes_per_event)
        for events in (first, large, last):
            (tmp_path / "f").write_bytes(json_lines(events))
            await import_files(lake, tmp_path / "f")
        found.append((lake_jobs(lake), in_any_order(lake_rows(lake, "events"))))
    assert found[0] == found[1]
