import gzip

from tests.support.commands import cli
from tests.support.rows import lake_rows
from tests.unit.adapters.htcondor.support import CAPTURES, capture

FOLDER = CAPTURES / "htcondor"


def test_a_pools_files_are_imported_once_whatever_their_formats(lake, tmp_path):
    def tables():
        return {name: lake_rows(lake, name) for name in ("events", "jobs", "slots", "rejects")}

    damaged = capture("condor_history.long") + b'ClusterId = 99\nArgs = "hunter2"\n'
    (tmp_path / "history.gz").write_bytes(gzip.compress(damaged))
    files = [FOLDER / "job_events.log", tmp_path / "history.gz", FOLDER / "condor_status.json"]
    flags = ["--lake", lake, "--timezone", "UTC", "--dedup-window", "0s"]
    output = cli("ingest", *files, *flags, "--keep-attribute", "User")
    assert "history.gz:3071: the ad has no usable ProcId" in output
    first = tables()
    assert [len(first[name]) for name in ("jobs", "slots", "rejects")] == [25, 1, 1]
    assert all(job["labels"]["User"] == job["owner"] + "@example.org" for job in first["jobs"])
    assert "hunter2" not in repr(first)

    cli("ingest", *files, *flags)
    assert tables() == first
    cli("ingest", FOLDER / "global_events.json.log", *files[1:], *flags)
    cli("ingest", FOLDER / "condor_q.json", *flags)
    assert tables() | {"events": None} == first | {"events": None}
    assert "secret" in cli("ingest", *files, *flags, "--keep-attribute", "Env", status=2)
