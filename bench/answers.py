"""A month's report and a job's timeline, on a large lake.

python -m bench.answers [--jobs N] [--days N] [--keep DIR] [--runs N]
"""

import argparse
import sys
import tempfile
from datetime import timedelta
from pathlib import Path

from bench.large_lake import FIRST_DAY, FIRST_ID, display_id
from bench.measuring import measure, median_of, print_table
from stream_svc.lake.format import LAKE_KEY


def parsed_options(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--jobs", type=int, default=10_000_000)
    parser.add_argument("--days", type=int, default=365, help="over which the jobs are spread")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep or find the lake")
    parser.add_argument("--runs", type=int, default=3)
    return parser.parse_args()


def large_lake(options: argparse.Namespace, scratch: Path) -> Path:
    lake = (options.keep or scratch) / f"lake-{options.jobs}-{options.days}"
    if not (lake / LAKE_KEY).exists():
        # In a process of its own, whose memory the measured ones cannot inherit.
        cost = measure(["bench.large_lake", str(lake), str(options.jobs), str(options.days)])
        print(f"built the lake: {cost}", file=sys.stderr)
    return lake


def main() -> None:
    options = parsed_options(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        lake = large_lake(options, Path(scratch))
        last_day = FIRST_DAY + timedelta(days=options.days - 1)
        month = ["--from", str(last_day - timedelta(days=29)), "--to", str(last_day)]
        now = ["--now", str(last_day + timedelta(days=1))]
        middle = FIRST_ID + options.jobs // 200 * 100
        commands = {
            "`report`, 30 days": ["report", *month, *now, "--out", f"{scratch}/report.html"],
            "`job`": ["job", str(middle + 57)],
            "`job`, by its display id": ["job", display_id(middle + 7)],
            "`query usage`, 30 days": ["query", "usage", *month, *now],
            "`query` with SQL over all jobs": [
                "query",
                "SELECT queue, count(*), sum(cpu_hours) FROM jobs GROUP BY queue",
            ],
        }
        medians = {}
        for name, command in commands.items():
            arguments = ["stream_svc", *command, "--lake", str(lake)]
            costs = [measure(arguments) for _ in range(options.runs)]
            medians[name] = median_of(costs)

    print_table(
        [f"{options.jobs:,} jobs in {options.days} days", "Seconds", "CPU seconds", "Peak MiB"],
        (
            [n, f"{wall:.1f}", f"{cpu:.1f}", f"{peak:,.0f}"]
            for n, (cpu, wall, peak) in medians.items()
        ),
    )


if __name__ == "__main__":
    main()
