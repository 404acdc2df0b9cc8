"""Checks a rival's lake against the service's, row by row."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import duckdb
import pyarrow as pa

TOLERANCE_SECONDS = 1e-6
EXAMPLES = 5


class Compared(NamedTuple):
    table: str
    exact: tuple[str, ...]
    seconds: tuple[str, ...]


COMPARED = (
    Compared(
        "events",
        ("cluster", "job_id", "task_id", "event", "time", "owner", "queue"),
        ("seconds_since_last_event",),
    ),
    Compared(
        "jobs",
        ("cluster", "job_id", "state", "owner", "queue", "num_runs"),
        ("wait_seconds", "run_seconds"),
    ),
)


def check_agrees(ours: Path, theirs: Path, disordered_job_ids: Collection[str]) -> None:
    """Rivals have no reorder window, so of a disordered job only the events are counted."""
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        job_ids = pa.array(list(disordered_job_ids), pa.string())
        database.register("disordered", pa.table({"job_id": job_ids}))
        for compared in COMPARED:
            for side, lake in (("ours", ours), ("theirs", theirs)):
                files = [str(path) for path in (lake / compared.table).rglob("*.parquet")]
                if not files:
                    raise SystemExit(f"{lake} has no `{compared.table}` files")
                database.read_parquet(files, hive_partitioning=False).create_view(side)
            if problems := _problems(database, compared):
                heading = f"`{compared.table}` of {theirs} does not agree with {ours}:"
                raise SystemExit("\n".join([heading, *problems]))


def _problems(database: duckdb.DuckDBPyConnection, compared: Compared) -> list[str]:
    problems = []
    [(our_rows, their_rows, in_order)] = database.sql(
        """SELECT (SELECT count(*) FROM ours), (SELECT count(*) FROM theirs),
                  (SELECT count(*) FROM ours ANTI JOIN disordered USING (job_id))"""
    ).fetchall()
    if compared.table == "events" and our_rows != their_rows:
        problems.append(f"we have {our_rows:,} rows and they have {their_rows:,}")
    if not in_order:
        problems.append("we have no row of a job in order, so nothing was compared")
    if examples := database.sql(_differences(compared)).fetchall():
        problems.append(f"{examples[0][0]:,} rows differ, such as:")
        problems += [f"  ours   {our}\n  theirs {their}" for _, our, their in examples]
    return problems


def _differences(compared: Compared) -> str:
    """Rows that are alike are numbered, so that a row written twice finds no partner."""
    exact, seconds = ", ".join(compared.exact), ", ".join(compared.seconds)
    numbered = f"""
        SELECT {exact}, {seconds},
               row_number() OVER (PARTITION BY {exact} ORDER BY {seconds}) AS copy
        FROM {{}} ANTI JOIN disordered USING (job_id)"""
    paired = " AND ".join(f"o.{c} IS NOT DISTINCT FROM t.{c}" for c in (*compared.exact, "copy"))
    apart = " OR ".join(
        f"(o.{c} IS NULL) != (t.{c} IS NULL) OR abs(o.{c} - t.{c}) > {TOLERANCE_SECONDS}"
        for c in compared.seconds
    )
    return f"""
        SELECT count(*) OVER (),
               if(o.copy IS NULL, 'none', o::VARCHAR), if(t.copy IS NULL, 'none', t::VARCHAR)
        FROM ({numbered.format("ours")}) o FULL JOIN ({numbered.format("theirs")}) t ON {paired}
        WHERE o.copy IS NULL OR t.copy IS NULL OR {apart}
        ORDER BY coalesce(o.job_id, t.job_id)
        LIMIT {EXAMPLES}"""
