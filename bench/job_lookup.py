"""How many bytes `job` reads of a compacted year in a bucket.

python -m bench.job_lookup [--release DIR] [--jobs N] [--days N] [--keep DIR]

The oldest checkout builds the lake, and each compacts a copy of it.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from bench.beside import add_release, checkouts, from_checkout
from bench.large_lake import FIRST_ID, display_id
from bench.measuring import measure_command, print_table
from stream_svc.lake import id_filters
from tests.testbed.fake_s3 import FakeS3


def mapped(path: Path) -> memoryview:
    with pa.memory_map(str(path)) as file:
        return memoryview(file.read_buffer())


def lookups(checkout: Path, lake: Path, jobs: int) -> Iterator[list[str]]:
    measure_command(from_checkout(checkout, "compact", "--older-than", "0s", "--lake", str(lake)))
    middle = FIRST_ID + jobs // 200 * 100
    with FakeS3() as s3:
        s3.add({str(p.relative_to(lake)): mapped(p) for p in lake.rglob("*") if p.is_file()})
        os.environ.update(s3.variables)
        size = sum(len(data) for key, data in s3.objects.items() if key.startswith("jobs/"))
        for name, job_id in {"id": str(middle + 57), "display id": display_id(middle + 7)}.items():
            s3.bytes_read.clear()
            cost = measure_command(from_checkout(checkout, "job", job_id, "--lake", "s3://lakes"))
            counted = ("jobs/", id_filters.FOLDER)
            read = sum(count for key, count in s3.bytes_read.items() if key.startswith(counted))
            sizes = (f"{count / 2**20:,.1f}" for count in (size, read, s3.bytes_read.total()))
            yield [name, *sizes, f"{read / size:.2%}", f"{cost.wall_seconds:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.job_lookup", description=__doc__)
    add_release(parser)
    parser.add_argument("--jobs", type=int, default=10_000_000)
    parser.add_argument("--days", type=int, default=365, help="over which the jobs are spread")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep or find the lake")
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory(dir=options.keep) as scratch:
        lake = (options.keep or Path(scratch)).absolute() / f"year-{options.jobs}-{options.days}"
        if not lake.exists():
            oldest = next(iter(checkouts(options).values()))
            build = ["-m", "bench.large_lake", str(lake), str(options.jobs), str(options.days)]
            subprocess.run([sys.executable, *build], cwd=oldest, check=True)
        for side, checkout in checkouts(options).items():
            copy = shutil.copytree(lake, Path(scratch, side), copy_function=os.link)
            rows += ([side, *row] for row in lookups(checkout, copy, options.jobs))
    sizes = ["MiB in `jobs`", "MiB read of it and its filters", "MiB read in all"]
    print_table(["Code", "By", *sizes, "Share of `jobs`", "Seconds"], rows)


if __name__ == "__main__":
    main()
