"""Small lakes, and the commands run in this process."""

import asyncio
import json
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import structlog
from click.testing import CliRunner

from stream_svc.cli.main import commands
from tests.support.scheduler_files import import_files

MIDNIGHT = datetime(2026, 10, 1, tzinfo=UTC)
NOW = "2026-10-01T10:00:00Z"
GIB = 2**30
HOSTILE = [
    "</script><script>alert(1)</script>",
    '<img src=x onerror=alert(1)><a href="x">link</a>',
    "\x1b]0;title\x07\x1b[2J\x9b31m\u202e",
    "o'; DROP VIEW jobs; --",
    "=1+1",
    "{{ 7*7 }} %{x} $id [bold]",
]


def at(hours):
    """From the midnight at which October begins in UTC."""
    return (MIDNIGHT + timedelta(hours=hours)).isoformat().replace("+00:00", "Z")


def life(job_id, *steps, cluster="c", **carried):
    """Each step is (hours, event) or (hours, event, fields)."""
    return [
        {"time": at(hours), "cluster": cluster, "job_id": job_id, "event": name}
        | (carried if number == 0 else {})
        | (fields[0] if fields else {})
        for number, (hours, name, *fields) in enumerate(steps)
    ]


def ingest(lake, *groups):
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "events.jsonl"
        path.write_text("".join(json.dumps(record) + "\n" for group in groups for record in group))
        asyncio.run(import_files(lake, path))
    return lake


def hostile_lake(lake):
    steps = (0, "submitted"), (1, "running"), (2, "failed")
    names = ("owner", "account", "queue", "job_set", "name", "node", "reason")
    records = []
    for text in HOSTILE:
        fields = dict.fromkeys(names, text) | {"cpu": 1, "labels": {text: text}}
        records += [one | fields for one in life(text, *steps)]
        records += [one | fields | {"task_id": text} for one in life(text, *steps)]
        records += life(f"open {text}", (0, "submitted"), **fields)
        records += life("bad", (0, text))
    return ingest(lake, records)


def command(*arguments, **options):
    """A ServiceError is raised, not printed."""
    config = structlog.get_config()
    try:
        result = CliRunner().invoke(
            commands, list(map(str, arguments)), catch_exceptions=False, **options
        )
    finally:
        structlog.configure(**config)
    assert result.exit_code == 0, result.output
    return result


def rows(lake, query, *flags):
    return json.loads(command("query", query, "--lake", lake, "--output", "json", *flags).stdout)


def files_of(lake):
    return {path: path.is_file() and path.read_bytes() for path in lake.rglob("*")}


def site_file(folder, text, accounts=None):
    if accounts is not None:
        (folder / "accounts.csv").write_text(accounts, encoding="utf-8", newline="")
        text = f'accounts = "accounts.csv"\n{text}'
    (folder / "site.toml").write_text(text, encoding="utf-8")
    return folder / "site.toml"
