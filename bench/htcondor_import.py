"""Importing an HTCondor log and history: jobs a second, and peak memory.

python -m bench.htcondor_import [--jobs N]
"""

import argparse
import re
import tempfile
from pathlib import Path

import duckdb

from bench.measuring import RATES, measure, print_table

CAPTURE = Path(__file__).parents[1] / "tests" / "data" / "captures" / "htcondor"
JOBS_IN_THE_CAPTURE = 25
CLUSTER_ID = re.compile(rb'(^\d{3} \(|"ClusterId": )(\d+)', re.MULTILINE)
LOG, HISTORY = "job_events.log", "condor_history.json"


def write_copies(name: str, copies: int, folder: Path) -> None:
    """The same jobs again and again, under other ids."""
    parts = CLUSTER_ID.split((CAPTURE / name).read_bytes())
    clusters = [int(digits) for digits in parts[2::3]]
    with (folder / name).open("wb") as file:
        for copy in range(copies):
            parts[2::3] = [b"%03d" % (100 * (copy + 1) + cluster) for cluster in clusters]
            file.write(b"".join(parts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    copies = max(parser.parse_args().jobs // JOBS_IN_THE_CAPTURE, 1)
    jobs = copies * JOBS_IN_THE_CAPTURE
    table = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in (LOG, HISTORY):
            write_copies(name, copies, Path(scratch))
        for title, names in {"Log": [LOG], "History": [HISTORY], "Both": [LOG, HISTORY]}.items():
            lake, files = f"{scratch}/{title}", [f"{scratch}/{name}" for name in names]
            flags = ["--timezone", "UTC", "--strict", "--lake", lake]
            table.append([title, *measure(["stream_svc", "ingest", *files, *flags]).rates(jobs)])
            [(found,)] = duckdb.sql(f"SELECT count(*) FROM '{lake}/jobs/*/*.parquet'").fetchall()
            if found != jobs:
                raise SystemExit(f"the lake has {found} jobs, but the files have {jobs}")
    print_table(["Jobs from", *RATES], table)


if __name__ == "__main__":
    main()
