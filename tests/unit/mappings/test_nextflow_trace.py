"""On traces in the formats of Nextflow's TraceRecord."""

import pytest

from tests.support.commands import cli
from tests.support.events import T0
from tests.support.oracle import SECOND
from tests.support.rows import lake_rows
from tests.unit.mappings.support import applied, columns

DEFAULT_FIELDS = """\
task_id|hash|native_id|name|status|exit|submit|duration|realtime|%cpu|peak_rss|peak_vmem|rchar|wchar
1|3f/a1b2c3|901|ALIGN (s1)|COMPLETED|0|2026-09-21 16:13:20.000|1h 10m|1h|350.0%|1.5 GB|2 GB|0|0
2|9c/0d0e0f|902|ALIGN (s2)|FAILED|137|2026-09-21 16:13:20.000|2m 5s|1m 30s|-|-|-|-|-
3|11/222222|880|INDEX|CACHED|0|2026-09-20 09:00:00.000|5m|4m|99.0%|10 MB|20 MB|1 KB|1 KB
4|ab/cdef01|903|ALIGN (s3)|ABORTED|-|2026-09-21 16:13:21.000|-|-|-|-|-|-|-
5|ab/cdef02|-|ALIGN (s4)|ABORTED|-|-|-|-|-|-|-|-|-
""".replace("|", "\t")


def test_a_default_trace_is_read_in_the_zone_given(lake):
    flags = ("--mapping", "nextflow-trace", "--timezone", "Europe/Berlin", "--lake", lake)
    cli("ingest", "-", *flags, stdin=DEFAULT_FIELDS.encode())
    jobs = sorted(lake_rows(lake, "jobs"), key=lambda job: job["name"])
    shown = ("state", "exit_code", "wait_seconds", "run_seconds", "cpu_seconds_used")
    assert [tuple(map(job.get, shown)) for job in jobs] == [
        ("succeeded", 0, 600, 3600, 12600),
        ("failed", 137, 35, 90, None),
        ("cancelled", None, None, None, None),
    ]
    assert (jobs[0]["submitted_at"], jobs[0]["job_set"]) == (T0 * SECOND, "ALIGN")
    assert jobs[0]["peak_memory_bytes"] == 1.5 * 2**30
    assert not lake_rows(lake, "rejects")


PLAIN = {"submit": "2026-09-21 14:13:20.000", "start": "2026-09-21 14:14:20.000"}
PLAIN |= {"complete": "2026-09-21 14:44:25.000", "realtime": "30m", "memory": "8 GB", "time": "2h"}
RAW = {"submit": T0 * 1000, "start": (T0 + 60) * 1000, "complete": (T0 + 1865) * 1000}
RAW |= {"realtime": 1_800_000, "memory": 2**33, "time": 7_200_000}


@pytest.mark.parametrize("cells", [PLAIN, RAW], ids=["plain", "raw"])
def test_cpu_hours_are_cpus_times_realtime(cells):
    row = {"hash": "3f/a1b2c3", "status": "COMPLETED", "cpus": 4} | cells
    driver = applied("nextflow-trace", [{name: str(cell) for name, cell in row.items()}])
    shown = ("cpu_hours", "wait_seconds", "memory_bytes", "time_limit_seconds")
    assert columns(driver, "jobs", *shown) == [(2, 60, 2**33, 7200)]
