"""The commands that read the lake."""

import atexit
import gc
import io
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

import click

from stream_svc.cli.options import flags_of, settings_from
from stream_svc.cli.process import say
from stream_svc.errors import ServiceError, SettingsError
from stream_svc.query.formatting import plural
from stream_svc.query.named_queries import NAMED, name_in
from stream_svc.settings.base import Settings
from stream_svc.settings.bill import BillSettings
from stream_svc.settings.loading import flag_of
from stream_svc.settings.maintenance import ImportsSettings
from stream_svc.settings.query import (
    FILTERS,
    JobSettings,
    JobsSettings,
    QuerySettings,
    ReportSettings,
)

if TYPE_CHECKING:
    import pyarrow as pa

S = TypeVar("S", bound=Settings)
_MOST_TABLE_ROWS, _JOBS_IN_A_TABLE = 10_000, 100
_NAMED_QUERIES = "\n".join(
    f"  {name:<14} {query.answers}" + (f", by {' and '.join(query.by)}" if query.by else "")
    for name, query in NAMED.items()
)

commands = click.Group()


@commands.command(epilog=f"\b\nNamed queries:\n{_NAMED_QUERIES}")
@click.argument("sql", required=False, metavar="[SQL|NAME]")
@click.option("--list", "lists", is_flag=True, help="List the named queries and the tables.")
@flags_of(QuerySettings)
def query(sql: str | None, lists: bool, **flags: Any) -> None:
    """Run SQL over the lake's tables, or a named query. - reads the SQL from stdin."""
    if sql is None or lists:
        _list_queries()
        return
    settings = reading_settings(QuerySettings, flags)
    sql = _text(sys.stdin.buffer.read().decode("utf-8-sig", "replace") if sql == "-" else sql)
    name = name_in(sql)
    from stream_svc.query import command

    if name:
        _refuse_idle_flags(name, flags)
        if name == "budgets" and not settings.site:
            raise SettingsError("budgets are set in the site file: give --site")
        rows, caveats = command.named_query(settings, name)
        show_rows(settings, True, rows.schema, iter(rows.to_batches()))
    else:
        if " " in sql.strip():  # a mistyped name gets a better message
            _refuse_idle_flags(None, flags)
        caveats = command.sql_query(settings, sql, partial(show_rows, settings, False))
    say(*caveats)


@commands.command()
@flags_of(JobsSettings)
def jobs(**flags: Any) -> None:
    """List open and ended jobs, the last submitted first.

    With --from or --to, it lists those that were open at some time in that period.
    """
    settings = reading_settings(JobsSettings, flags)
    for flag in (name for name in ("cpu_hour_rate", "gpu_hour_rate") if flags[name]):
        raise SettingsError(
            f"{flag_of(flag)} does not apply to jobs: try `query usage --by job_id`"
        )
    from stream_svc.query import command
    from stream_svc.query.job_list import BRIEF

    remarks: list[str] = []
    if settings.output == "table":
        limit = min(settings.limit or _JOBS_IN_A_TABLE, _MOST_TABLE_ROWS)
        [page] = command.jobs(settings, limit, remarks)
        rows = page.rows.select([n for n in BRIEF if page.rows[n].null_count < len(page.rows)])
        batches = iter(rows.to_batches())
        if page.next:
            remarks.append(f"These are the newest {limit:,}. --limit or --output csv gives more.")
    else:
        pages = command.jobs(settings, settings.limit, remarks)
        rows = next(pages).rows
        batches = chain(rows.to_batches(), (b for page in pages for b in page.rows.to_batches()))
    if rows.num_columns:
        show_rows(settings, True, rows.schema, batches)
    say(*remarks)


@commands.command()
@click.argument("job_id", metavar="ID")
@flags_of(JobSettings)
def job(job_id: str, **flags: Any) -> None:
    """Show one job's timeline, runs, tasks and usage."""
    settings = reading_settings(JobSettings, flags)
    from stream_svc.cli.job_view import job_lines
    from stream_svc.query import command
    from stream_svc.query.output import as_json

    now = command.now_of(settings)
    found = command.job(settings, _text(job_id), now)
    if settings.output == "json":
        _print([as_json(list(map(asdict, found)), indent=2) + "\n"], as_data=True)
        return
    lines = (job_lines(one, now, settings.timezone, everything=settings.all) for one in found)
    views = ["\n".join(of_one) + "\n" for of_one in lines]
    if len(found) > 1:
        views.insert(0, f"{plural(len(found), 'job')} have had this id. The oldest is first.\n")
    _print([f"\n{'─' * 72}\n\n".join(views)], as_data=False)


@commands.command()
@flags_of(ReportSettings)
def report(**flags: Any) -> None:
    """Write an HTML report of usage, waits, failures and waste."""
    settings = reading_settings(ReportSettings, flags)
    from stream_svc.query import command

    say(*command.report(settings))


def reading_settings(model: type[S], flags: dict[str, Any]) -> S:
    for name in FILTERS:
        for value in flags.get(name) or ():
            _text(value)
    settings = settings_from(model, flags, with_logs=False)  # the logger is slow to import
    atexit.register(gc.freeze)  # or the interpreter searches all that was imported for cycles
    # In a file or an environment shared with `ingest`, it names the cluster of new events.
    return settings.model_copy(update={"cluster": flags["cluster"]})


def _text(argument: str) -> str:
    try:
        argument.encode()
    except UnicodeEncodeError:
        raise SettingsError(f"{argument!r} is not valid UTF-8") from None
    return argument


def _refuse_idle_flags(name: str | None, flags: dict[str, Any]) -> None:
    """Ignoring one would give an answer to another question."""
    if name is None:
        idle = ["from", "to", "by", "now", "cpu_hour_rate", "gpu_hour_rate", *FILTERS]
    else:
        idle = ["from", "to"] * NAMED[name].is_of_now + ["by"] * (NAMED[name].by is None)
    if name == "budgets":
        idle += [flag for flag in FILTERS if flag != "account"]
    if given := [flag_of(flag) for flag in idle if flags[flag] not in (None, ())]:
        remedy = "" if name else ": it is for named queries, so say it in the SQL"
        raise SettingsError(f"{given[0]} does not apply to {name or 'SQL'}{remedy}")


def _list_queries() -> None:
    from stream_svc.model.tables import TABLES

    click.echo(f"""\
Named queries:
{_NAMED_QUERIES}

Tables, for SQL:
  {", ".join(TABLES)}, open_jobs

For example:
  stream-svc query usage --by owner --from 2026-09 --to 2026-09 --lake LAKE
  stream-svc query "SELECT state, count(*) FROM jobs GROUP BY state" --lake LAKE
  stream-svc query "DESCRIBE jobs" --lake LAKE""")


def show_rows(
    settings: QuerySettings | JobsSettings | BillSettings | ImportsSettings,
    is_named: bool,
    schema: "pa.Schema",
    rows: Iterator["pa.RecordBatch"],
) -> None:
    import pyarrow as pa

    from stream_svc.query.output import csv_pieces, json_pieces, table_lines

    if settings.output == "json":
        _print(json_pieces(schema.names, rows), as_data=True)
    elif settings.output == "csv":
        _print(csv_pieces(schema.names, rows, settings.raw), as_data=True)
    else:
        batches, count = [], 0
        for batch in rows:
            batches.append(batch)
            if (count := count + len(batch)) > _MOST_TABLE_ROWS:
                break
        table = pa.Table.from_batches(batches, schema)[:_MOST_TABLE_ROWS]
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
        lines = table_lines(table, in_words=is_named, width=width)
        _print(["\n".join(lines) + "\n"], as_data=False)
        if count > _MOST_TABLE_ROWS:
            say(f"These are the first {_MOST_TABLE_ROWS:,} rows. --output csv gives them all.")
        elif not count and not is_named:
            say("No rows.")


def _print(pieces: Iterable[str], *, as_data: bool) -> None:
    """Data is UTF-8 whatever the locale, and exactly as given."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    colour = False if os.environ.get("NO_COLOR") else None
    for piece in pieces:
        try:
            click.echo(piece.encode() if as_data else piece, nl=False, color=colour)
        except OSError as error:
            # What is still buffered would fail again at the exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if isinstance(error, BrokenPipeError):
                raise SystemExit(0) from None
            raise ServiceError(f"cannot write the output: {error.strerror}") from None
