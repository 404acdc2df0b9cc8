"""The site on a large lake: how long each page takes, and the memory for 20 people at once.

python -m bench.serving [--jobs N] [--days N] [--keep DIR] [--runs N]

It reads the server's memory from /proc, so it needs Linux.
"""

import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from pathlib import Path
from urllib.request import Request, urlopen

from bench.answers import large_lake, parsed_options
from bench.large_lake import ACCOUNTS, FIRST_DAY, FIRST_ID, display_id
from bench.measuring import print_table

PEOPLE = 20
ROOT, MANAGER, USER = "root", "user001", "user100"


def site_file(last_day: date) -> str:
    budgets = (
        f'{{ account = "project{n:02}", from = {FIRST_DAY}, to = {last_day}, amount = 1e6 }}'
        for n in range(ACCOUNTS)
    )
    return f"""
        timezone = "Europe/Berlin"
        administrators = ["{ROOT}"]
        managers = {{ project01 = ["{MANAGER}"] }}
        rate = [{{ cpu_hour = 0.02, gpu_hour = 1 }}]
        budget = [{", ".join(budgets)}]"""


def pages(jobs: int) -> dict[str, tuple[str, str]]:
    """Who asks, and for what. With no period, a page is about the last 30 days."""
    middle, ever = FIRST_ID + jobs // 200 * 100, f"from={FIRST_DAY}"
    return {
        "A user's overview": (USER, ""),
        "A user's overview, of all time": (USER, f"?{ever}"),
        "A user's jobs": (USER, "jobs"),
        "An account's overview and budget": (MANAGER, "?account=project01"),
        "An account's usage by month, of all time": (MANAGER, f"usage?{ever}&by=month"),
        "An account's statement": (MANAGER, "statement"),
        "One job": (ROOT, f"jobs/demo/{middle + 57}"),
        "One job, by its display id": (ROOT, f"job?id={display_id(middle + 7)}"),
        "All jobs": (ROOT, "jobs"),
        "A search that finds nothing": (ROOT, "jobs?name=absent"),
        "Everybody's overview": (ROOT, ""),
        **{
            f"Everybody's {tab.replace('-', ' ')}": (ROOT, tab)
            for tab in ("usage", "waits", "failures", "nodes", "efficiency", "job-sets")
        },
        **{
            f"Everybody's {tab or 'overview'}, of all time": (ROOT, f"{tab}?{ever}")
            for tab in ("", "usage", "waits", "failures", "nodes", "efficiency", "statement")
        },
        "Everybody's waits by size, of all time": (ROOT, f"waits?{ever}&by=queue&by=size"),
        "Everybody's budgets": (ROOT, "budgets"),
    }


def seconds_for(url: str, person: str, path: str) -> float:
    started = time.monotonic()
    with urlopen(Request(url + path, headers={"X-User": person})) as answer:
        answer.read()
    return time.monotonic() - started


def wait_for(server: subprocess.Popen, pattern: str) -> re.Match:
    for line in server.stderr:
        if found := re.search(pattern, line):
            return found
        sys.stderr.write(line)
    raise SystemExit("the server has exited")


def measure_site(server: subprocess.Popen, asked: dict[str, tuple[str, str]], runs: int) -> None:
    started, url = time.monotonic(), wait_for(server, r"url=(\S+)")[1]
    at_the_start = {name: seconds_for(url, *page) for name, page in asked.items()}
    wait_for(server, "the local copy is complete")
    copy_seconds = time.monotonic() - started
    medians = {
        name: statistics.median(seconds_for(url, *page) for _ in range(runs))
        for name, page in asked.items()
    }
    print_table(
        ["Page", "Seconds", "Before the local copy is complete"],
        ([name, f"{medians[name]:.2f}", f"{at_the_start[name]:.2f}"] for name in asked),
    )

    def browse(person: int) -> list[float]:
        tour = [*asked.values()] * 2
        return [seconds_for(url, *page) for page in tour[person % len(asked) :][:5]]

    with ThreadPoolExecutor(PEOPLE) as people:
        waits = [seconds for one in people.map(browse, range(PEOPLE)) for seconds in one]
    process = Path(f"/proc/{server.pid}")
    peak_kib = int(re.search(r"VmHWM:\s+(\d+)", (process / "status").read_text())[1])
    files = [file for file in (process / "fd").iterdir() if "copy.duckdb" in str(file.resolve())]
    print(
        f"\nThe local copy took {copy_seconds:.0f} s and {files[0].stat().st_size / 2**20:,.0f} "
        f"MiB of disk. {PEOPLE} people who never pause waited {statistics.median(waits):.1f} s for "
        f"the median page. The server's peak memory was {peak_kib / 2**10:,.0f} MiB."
    )


def main() -> None:
    options = parsed_options(__doc__)
    last_day = FIRST_DAY + timedelta(days=options.days - 1)
    with tempfile.TemporaryDirectory() as scratch:
        (site := Path(scratch) / "site.toml").write_text(site_file(last_day))
        command = [sys.executable, "-m", "stream_svc", "serve", "--http", "127.0.0.1:0"]
        command += ["--lake", str(large_lake(options, Path(scratch))), "--site", str(site)]
        command += ["--user-header", "X-User", "--trusted-proxy", "127.0.0.1"]
        command += ["--now", f"{last_day}T23:59"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                measure_site(server, pages(options.jobs), options.runs)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
