"""One record that stands for many elements of an array."""

import asyncio

import pytest

from stream_svc import open_lake
from stream_svc.adapters.slurm.identity import CUT_SHORT
from stream_svc.adapters.slurm.sacct import FORMAT
from tests.support.commands import metric
from tests.support.scheduler_files import Feed, import_files
from tests.support.slurm import run, sacct

NO_RAW_IDS = FORMAT.replace("JobIDRaw,", "")


def waiting(shown, **fields):
    return run(9, 0, None, None, JobID=shown, State="PENDING", NodeList="None assigned") | fields


@pytest.mark.parametrize(
    ("elements", "indexes"),
    [
        ("[3-6%2]", [3, 4, 5, 6]),
        ("[1-7:3,12]", [1, 4, 7, 12]),
        ("[5]", [5]),
        ("[0x1A]", [1, 3, 4]),
        ("[1,3,5...]", [1, 3]),
    ],
)
def test_with_no_raw_ids_each_element_is_a_job(elements, indexes):
    feed = Feed().call(sacct(waiting(f"9_{elements}"), columns=NO_RAW_IDS))
    assert [(e["job_id"], e["labels"]["display_id"], e["job_set"]) for e in feed.events] == [
        (f"9_{index}", f"9_{index}", "9") for index in indexes
    ]
    assert (CUT_SHORT in feed.remarks.warnings) == ("..." in elements)


def test_many_ranges_have_a_limit_together(monkeypatch):
    monkeypatch.setattr("stream_svc.adapters.slurm.record_buffer.MAX_ELEMENTS_AT_ONCE", 5)
    feed = Feed().call(sacct(waiting("8_[1-4]"), waiting("9_[1-4]"), run(), columns=NO_RAW_IDS))
    assert {event["job_id"] for event in feed.events} == {"8_1", "8_2", "8_3", "8_4", "1"}
    assert [line for line, _ in feed.problems] == [3]


@pytest.mark.parametrize("columns", [FORMAT, NO_RAW_IDS], ids=["raw ids", "none"])
def test_elements_wait_until_they_start_or_are_cancelled(columns, lake, tmp_path):
    def waiting_after(*rows):
        (tmp_path / "export").write_bytes(sacct(*rows, columns=columns))
        asyncio.run(import_files(lake, tmp_path / "export", metrics_file=tmp_path / "metrics"))
        with open_lake(lake) as connection:
            shown = connection.sql("SELECT labels['display_id'] FROM open_jobs").fetchall()
        assert (metric((tmp_path / "metrics").read_text(), "jobs") or 0) == len(shown)
        return sorted(one for (one,) in shown)

    assert waiting_after(waiting("9_[3-6%2]")) == ["9_3", "9_4", "9_5", "9_6"]
    assert waiting_after(run(10, JobID="9_3"), waiting("9_[4-6%2]")) == ["9_4", "9_5", "9_6"]
    assert waiting_after(waiting("9_[4-6%2]", State="CANCELLED", End=run()["End"])) == []
