"""Which files are read: beside writers and compactions, on a directory and on S3."""

import asyncio
import shutil
import subprocess
import sys

import pytest

import stream_svc
from stream_svc.errors import ServiceError
from stream_svc.lake.format import kafka_stream
from stream_svc.lake.opening import open_lake
from stream_svc.lake.store import Store
from stream_svc.lake.stores.local import LocalDirectory
from stream_svc.model.tables import JOBS
from stream_svc.query.database import dated_schema, read_lake
from stream_svc.query.paced_dataset import arrow_scan
from stream_svc.query.snapshot import Snapshot
from tests.query.lakes import NOW, command, files_of, ingest, life, rows
from tests.support.maintenance import compact

COUNT = "SELECT count(*) AS n FROM jobs"


def ended(job_id, hours=1):
    return life(job_id, (hours - 1, "running"), (hours, "succeeded"), cpu=1)


def read(lake, reader):
    return read_lake(str(lake), reader, "UTC", 2**28)


def test_other_dates_files_are_never_opened(lake):
    ingest(lake, *(ended(str(day), 24 * day + 12) for day in range(4)))
    for file in lake.glob("*/date=2026-10-02/*.parquet"):
        file.write_bytes(b"not Parquet")
    later = f"{COUNT} WHERE date >= '2026-10-03'"
    assert rows(lake, later) == read(lake, lambda database: database.rows(later)) == [{"n": 2}]
    assert rows(lake, "usage", "--from", "2026-10-03")[0]["cpu_hours"] == 2
    for query in (f"{COUNT} WHERE cpu > 0", "usage"):
        with pytest.raises(ServiceError, match=r"date=2026-10-02.*stream-svc verify") as failed:
            rows(lake, query)
        assert failed.type is ServiceError and "Traceback" not in str(failed.value)


def test_a_scan_reads_only_a_little_ahead_of_its_reader(lake):
    ingest(lake, *(ended(str(day), 24 * day + 12) for day in range(20)))
    dataset = arrow_scan(str(lake), dated_schema(JOBS), Snapshot(str(lake)).files("jobs"))
    reader = dataset.scanner(["job_id"]).to_reader()
    assert reader.read_next_batch()["job_id"].to_pylist() == ["0"]
    shutil.rmtree(lake / "jobs" / "date=2026-10-20")
    with pytest.raises(OSError, match="date=2026-10-20"):
        reader.read_all()


def test_a_commit_that_is_not_yet_published_is_read_from_where_it_is_staged(lake):
    ingest(lake, ended("1"), ended("2", 30))
    next(lake.glob("jobs/date=2026-10-02/*.parquet")).unlink()
    sql = "SELECT job_id, date::TEXT AS day FROM jobs ORDER BY ALL"
    both = [{"job_id": "1", "day": "2026-10-01"}, {"job_id": "2", "day": "2026-10-02"}]
    assert rows(lake, sql) == read(lake, lambda database: database.rows(sql)) == both


@pytest.mark.parametrize("sealed", [False, True])
def test_a_compaction_between_listing_and_reading_costs_a_second_attempt(lake, sealed):
    for job_id in "123":
        ingest(lake, ended(job_id))
    attempts = []

    def reader(database):
        (database.seal if sealed else database.attach)(["jobs"])
        attempts.append(len(database.snapshot.files("jobs")))
        if len(attempts) == 1:
            asyncio.run(compact(Store(LocalDirectory(lake), lambda _: None, 10)))
        return database.rows("SELECT sum(cpu_hours) AS hours FROM jobs")

    assert read(lake, reader) == [{"hours": 3}]
    assert attempts[0] == 3 > attempts[1]


def test_a_job_that_ends_during_the_reading_is_counted_once(lake):
    ingest(lake, life("1", (0, "running")))

    def reader(database):
        counts = [len(database.rows("FROM open_jobs"))]
        ingest(lake, life("1", (1, "succeeded")))
        return [*counts, len(database.rows("FROM jobs"))]

    assert read(lake, reader) == [0, 1]  # it has started over
    assert rows(lake, "FROM open_jobs") == []


def test_an_imported_open_job_gives_way_to_what_a_live_stream_saw_of_it(lake, tmp_path):
    ingest(lake, *(life(job_id, (0, "submitted")) for job_id in ("ended", "moved", "alone")))
    live = ingest(tmp_path / "live", ended("ended", 3), life("moved", (1, "running")))
    stream = kafka_stream("t", 0, 1)
    for file in filter(lambda path: path.is_file(), live.rglob("*ingest*/*/*")):
        copy = lake / str(file.relative_to(live)).replace("ingest", stream)
        copy.parent.mkdir(parents=True, exist_ok=True)
        data = file.read_bytes()
        copy.write_bytes(
            data.replace(b"ingest", stream.encode()) if file.suffix == ".json" else data
        )
    assert rows(lake, "SELECT job_id, state, stream FROM open_jobs ORDER BY ALL") == [
        {"job_id": "alone", "state": "queued", "stream": "ingest"},
        {"job_id": "moved", "state": "running", "stream": stream},
    ]


def test_damaged_state_is_named_and_spares_the_other_tables(lake):
    ingest(lake, ended("1"), life("2", (0, "running")))
    for file in lake.glob("_meta/ingest/staged/*"):
        if not file.read_bytes().startswith(b"PAR1"):
            file.write_bytes(b"?")
    assert rows(lake, COUNT) == [{"n": 1}]
    with pytest.raises(ServiceError, match=r"the state file \S+ is damaged"):
        rows(lake, "waiting")


@pytest.mark.parametrize("name", ["it's ü", "a[1]*", "cluster=x/date=2020-01-01"])
def test_any_folder_name_will_do_and_reading_writes_nothing(name, story, tmp_path):
    lake = shutil.copytree(story, tmp_path / name)
    before = files_of(lake)
    assert rows(lake, "failing-nodes") == rows(story, "failing-nodes") != []
    assert rows(lake, COUNT) == [{"n": 5}]
    assert files_of(lake) == before


async def test_open_lake_works_inside_a_notebooks_event_loop(story):
    with stream_svc.open_lake(f"file://{story}") as lake:
        assert lake.sql(f"{COUNT} UNION ALL SELECT count(*) FROM open_jobs").fetchall() == [
            (5,),
            (3,),
        ]


def test_importing_the_package_loads_nothing_heavy():
    program = "import sys, stream_svc.cli.main; print({'duckdb', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_s3_gives_the_same_answers(minio, story, tmp_path):
    url = minio.new_lake()

    async def upload():
        store = Store((await open_lake(url)).backend, print, patience_seconds=30)
        for path in filter(lambda path: path.is_file(), story.rglob("*")):
            await store.create(path.relative_to(story).as_posix(), path.read_bytes())

    asyncio.run(upload())
    for arguments in (
        ["query", "SELECT job_id, labels, date FROM jobs WHERE date = '2026-10-01' ORDER BY ALL"],
        ["query", "usage", "--from", "2026-10", "--now", NOW],
        ["job", "12_3"],
        ["job", "going", "--now", NOW],
    ):
        here, there = (command(*arguments, "--lake", lake).stdout for lake in (story, url))
        assert here == there
    for name, lake in (("here", story), ("there", url)):
        command("report", "--lake", lake, "--out", tmp_path / name, "--now", NOW)
    assert (tmp_path / "here").read_bytes() == (tmp_path / "there").read_bytes()
    program = f"import stream_svc; print(stream_svc.open_lake('{url}').sql('{COUNT}').fetchall())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[(5,)]\n"
