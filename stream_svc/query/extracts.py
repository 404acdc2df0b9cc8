"""The small parts of large tables that the named queries need.

Each is made of any set of its table's files alike, so a server can keep it file by file. A group
may then have several rows.
"""

from typing import NamedTuple

from stream_svc.engine.sent import BIT_OF
from stream_svc.model.event import MICROS_PER_DAY as DAY
from stream_svc.model.event import MICROS_PER_HOUR as HOUR

OF_ALIKE_RUNS = (
    *("cluster", "queue", "account", "owner", "priority_class", "gpu_type", "outcome", "reason"),
    *("cpu", "gpu", "memory_bytes", "num_nodes", "billing_units"),
)
"""All that a rate, and most groups and filters, need to know of a run."""
_ALIKE = ", ".join((*OF_ALIKE_RUNS, "date"))
# From its start a run only ever runs or is suspended, so those two times give that start.
TIMES_OF_A_RUN = """
    (run_seconds * 1e6)::BIGINT AS ran, (suspended_seconds * 1e6)::BIGINT AS paused,
    epoch_us(ended_at) AS last, last - coalesce(ran + paused, 0) AS first, 1::BIGINT AS weight"""


class Extract(NamedTuple):
    table: str
    sql: str = "FROM {}"
    condensed: str = "FROM ({})"
    """How a server keeps those rows, where that is too much work to do for one query."""


EXTRACTS = {
    "event_days": Extract(
        "events",
        "SELECT cluster, date, min(time) AS first_at, max(time) AS last_at FROM {} GROUP BY ALL",
    ),
    "pause_ends": Extract(
        "events",
        """SELECT cluster, job_id, time, seconds_since_last_event, date FROM {}
        WHERE previous_event = 'suspended' AND task_id IS NULL""",
    ),
    "late_events": Extract(
        "events", "SELECT cluster, queue, account, owner, job_set, time, date FROM {} WHERE late"
    ),
    # The sizes that were sent in the middle of a run. A snapshot without GPUs means none.
    "seen_sizes": Extract(
        "events",
        f"""SELECT cluster, job_id, run_index, cpu, date, from_snapshot IS NULL AS by_an_event,
            if(by_an_event, gpu, coalesce(gpu, 0)) AS gpus, max(time) AS time
        FROM {{}} WHERE task_id IS NULL AND NOT late AND if(
            from_snapshot IS NULL,
            event IN ('usage', 'suspended', 'resumed')
                AND sent_fields & {BIT_OF["cpu"] | BIT_OF["gpu"]} != 0,
            from_snapshot = 'running'
        ) GROUP BY ALL""",
    ),
    "paused_runs": Extract("runs", "FROM {} WHERE suspended_seconds > 0"),
    # Alike runs inside one of the `local_days` become one row, whose `weight` counts them.
    "alike_runs": Extract(
        "runs",
        f"SELECT {_ALIKE}, {TIMES_OF_A_RUN} FROM {{}}",
        f"""SELECT {_ALIKE}, sum(ran)::BIGINT AS ran, sum(paused)::BIGINT AS paused,
            max(last) AS last, min(first) AS first, count(*) AS weight
        FROM (SELECT *, row_number() OVER () AS n FROM ({{}}))
        LEFT JOIN local_days ON utc_day = last // {DAY} AND last >= day_start AND last < day_end
        GROUP BY {_ALIKE}, ran IS NULL, day_start, if(first >= day_start, 0, n) ORDER BY date""",
    ),
    # Runs of one size that begin in one hour and end in one hour load each hour as their mean does.
    "run_loads": Extract(
        "runs",
        f"SELECT cluster, queue, date, cpu, gpu, {TIMES_OF_A_RUN} FROM {{}}",
        f"""SELECT cluster, queue, date, sum(cpu) AS cpu, sum(gpu) AS gpu,
            avg(last)::BIGINT - avg(first)::BIGINT - max(paused) AS ran, max(paused) AS paused,
            avg(last)::BIGINT AS last, avg(first)::BIGINT AS first, count(*) AS weight
        FROM (SELECT *, row_number() OVER () AS n FROM ({{}})) AS run WHERE run.last > run.first
        GROUP BY cluster, queue, date, run.cpu, run.gpu, run.first // {HOUR}, run.last // {HOUR},
            if(run.paused = 0, 0, n)
        ORDER BY date""",
    ),
    "pool_totals": Extract(
        "slots",
        """SELECT cluster, time, date, sum(cpu) AS cpu, sum(gpu) AS gpu,
            sum(cpu_used) FILTER (slot.cpu IS NOT NULL) AS cpu_used,
            sum(cpu) FILTER (slot.cpu_used IS NOT NULL) AS cpu_of_known_use
        FROM {} AS slot GROUP BY ALL""",
    ),
}


def extract_named(name: str) -> Extract:
    """A table is an extract of itself."""
    return EXTRACTS.get(name) or Extract(name)
