"""Importing a large `sacct` export: rows a second, peak memory, and how the time grows.

python -m bench.sacct_import [--rows N ...] [--steps] [--shuffle] [--again]
"""

import argparse
import random
import tempfile
import time
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from itertools import count
from pathlib import Path

import duckdb

from bench.measuring import RATES, measure, print_table

HEADER = (
    "JobID|JobIDRaw|JobName|User|Group|Account|Partition|QOS|Cluster|State|ExitCode|Submit|"
    "Eligible|Start|End|Elapsed|Suspended|Timelimit|ReqCPUS|AllocCPUS|NNodes|ReqMem|ReqTRES|"
    "AllocTRES|MaxRSS|TotalCPU|NodeList|WorkDir"
)
FIRST_SUBMIT = 1_767_225_600
SECONDS_BETWEEN_JOBS = 8
"""So a million jobs are a quarter of a year."""
ENDINGS = {
    "COMPLETED|0:0": 78,
    "FAILED|1:0": 9,
    "TIMEOUT|0:0": 4,
    "CANCELLED by 2003|0:0": 7,
    "OUT_OF_MEMORY|0:125": 1.9,
    "NODE_FAIL|0:0": 0.1,
}
TOTALS = """
SELECT count(*), sum(num_runs), sum(run_seconds), round(sum(cpu_hours) * 3600),
       count(*) FILTER (state = 'succeeded') FROM '{0}/jobs/*/*.parquet'
"""


@dataclass
class Totals:
    jobs: int = 0
    runs: int = 0
    run_seconds: int = 0
    cpu_seconds: int = 0
    succeeded: int = 0


def clock(epoch: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(epoch))


def duration(seconds: int) -> str:
    days = f"{seconds // 86400}-" if seconds >= 86400 else ""
    return days + time.strftime("%H:%M:%S", time.gmtime(seconds))


def jobs(totals: Totals, with_steps: bool) -> Iterator[list[str]]:
    """Each job's rows. A third are array elements, and one in fifty is requeued."""
    rng = random.Random(1)
    for job_id in count(1_000_000):
        leader = job_id // 50 * 50
        shown = f"{leader}_{job_id - leader}" if leader % 150 == 0 else str(job_id)
        user, nodes = int(rng.paretovariate(0.6)) % 900, rng.choice([1] * 17 + [2, 4, 16])
        cpus, first = nodes * rng.choice([1, 1, 2, 4, 8, 32, 64]), rng.randrange(1, 2000)
        hosts = f"cn{first:04}" if nodes == 1 else f"cn[{first:04}-{first + nodes - 1:04}]"
        gpus = f"gres/gpu={nodes * rng.choice([1, 4])}," if rng.random() < 0.15 else ""
        memory = f"{cpus * rng.choice([1, 2, 4])}G"
        tres = f"billing={cpus},cpu={cpus},{gpus}mem={memory},node={nodes}"
        who = (
            f"sample_{rng.randrange(200_000)}.sh|user{user}|group{user % 70}|project{user % 130}|"
            f"{'gpu' if gpus else rng.choice(['batch', 'short', 'long'])}|normal|bench"
        )
        (ending,) = rng.choices(list(ENDINGS), list(ENDINGS.values()))
        submit, rows = FIRST_SUBMIT + totals.jobs * SECONDS_BETWEEN_JOBS, []
        for state in ["REQUEUED|0:0"] * (rng.random() < 0.02) + [ending]:
            ran = not state.startswith("CANCELLED") or rng.random() < 0.5
            start = submit + 1 + min(int(rng.lognormvariate(4, 2.5)), 3 * 86400)
            elapsed = ran * min(int(rng.lognormvariate(6.5, 2)), 2 * 86400)
            times = f"{clock(submit)}|{clock(submit)}|{clock(start) if ran else 'None'}"
            times += f"|{clock(start + elapsed)}|{duration(elapsed)}|00:00:00"
            used = duration(int(elapsed * cpus * rng.random()))
            rows.append(
                f"{shown}|{job_id}|{who}|{state}|{times}|2-00:00:00|{cpus}|{cpus * ran}|{nodes}|"
                f"{memory}|{tres}|{tres * ran}||{used}|{hosts if ran else 'None assigned'}|"
                f"/home/user{user}/runs/{job_id % 997}"
            )
            rows += [
                f"{shown}.{step}|{job_id}.{step}|{step}|||project{user % 130}|||bench|{state}|"
                f"{times}||{cpus}|{cpus}|{nodes}|||{tres}|{rng.randrange(10**7)}K|{used}|{hosts}|"
                for step in ("batch", "extern")
                if with_steps and ran
            ]
            submit = start + elapsed
            totals.runs += ran
            totals.run_seconds += elapsed
            totals.cpu_seconds += elapsed * cpus
        totals.jobs += 1
        totals.succeeded += ending.startswith("COMPLETED")
        yield rows


def write_export(path: Path, rows: int, with_steps: bool, shuffled: bool) -> Totals:
    totals, written = Totals(), 0
    # The jobs go through files of their own, because a child's peak memory starts at its parent's.
    parts = [path.with_suffix(f".{part}") for part in range(64 if shuffled else 1)]
    files, rng = [part.open("w") for part in parts], random.Random(2)
    for lines in jobs(totals, with_steps):
        rng.choice(files).write("\n".join(lines) + "\n")
        if (written := written + len(lines)) >= rows:
            break
    with path.open("w") as export:
        export.write(HEADER + "\n")
        for file, part in zip(files, parts, strict=True):
            file.close()
            with part.open() as lines_of_part:
                export.writelines(lines_of_part)
            part.unlink()
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--steps", action="store_true", help="two of each three rows are steps")
    parser.add_argument("--shuffle", action="store_true", help="the jobs are not in time's order")
    parser.add_argument("--again", action="store_true", help="also import it a second time")
    options = parser.parse_args()
    table = []
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as scratch:
            export, lake = Path(scratch) / "sacct.psv", f"{scratch}/lake"
            expected = write_export(export, rows, options.steps, options.shuffle)
            command = ["stream_svc", "ingest", str(export), "--timezone", "UTC", "--lake", lake]
            for note in ["", " again"][: 1 + options.again]:
                table.append([f"{rows:,}{note}", *measure(command).rates(rows)])
                if (found := duckdb.sql(TOTALS.format(lake)).fetchall()) != [astuple(expected)]:
                    raise SystemExit(f"the lake has {found}, but the export has {expected}")
    print_table(["Rows", *RATES], table)


if __name__ == "__main__":
    main()
