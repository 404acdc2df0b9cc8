"""The small parts of large tables that the named queries need.

Each is made of any set of its table's files alike, so a server can keep it file by file. A group
may then have several rows.
"""

from typing import NamedTuple


class Extract(NamedTuple):
    table: str
    sql: str = "FROM {}"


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
