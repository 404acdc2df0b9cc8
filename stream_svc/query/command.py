"""`query`, `job`, `report` and `open_lake`: from settings to an answer."""

import os
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import TypeVar

import duckdb
import pyarrow as pa
from pydantic import ValidationError

from stream_svc.errors import ServiceError, SettingsError
from stream_svc.query import caveats
from stream_svc.query.database import Database, connect, read_lake
from stream_svc.query.grouping import Grouping
from stream_svc.query.job_history import History, histories
from stream_svc.query.job_list import ROWS_AT_ONCE, Page, page_of_jobs
from stream_svc.query.named_queries import NAMED
from stream_svc.query.runner import ask, run_sql
from stream_svc.query.scope import Scope, in_utc, period_of
from stream_svc.query.snapshot import MovedError
from stream_svc.settings.query import (
    FILTERS,
    AnswerSettings,
    JobSettings,
    JobsSettings,
    QuerySettings,
    ReportSettings,
    ScopeSettings,
)
from stream_svc.settings.site import Site

T = TypeVar("T")
Show = Callable[[pa.Schema, Iterator[pa.RecordBatch]], None]
_WITHHELD_BYTES = 32 * 2**20


def open_lake(url: str) -> duckdb.DuckDBPyConnection:
    try:
        return connect(AnswerSettings.model_validate({"lake": url}).lake)
    except ValidationError:
        raise SettingsError(
            f"{url!r} is not a directory or s3://bucket/prefix, or the same with gs:// or az://"
        ) from None


def now_of(settings: AnswerSettings) -> datetime:
    return in_utc(settings.now, settings.timezone) if settings.now else datetime.now(UTC)


def named_query(settings: QuerySettings, name: str) -> tuple[pa.Table, list[str]]:
    """The rows, and what the user should know about them."""
    by = settings.by if settings.by and NAMED[name].by is not None else None
    # A wrong one is refused before the lake is read.
    Grouping(by or (), settings.site.accounts if settings.site else None)

    def read(database: Database) -> tuple[pa.Table, list[str]]:
        scope = scope_of(database, settings)
        rows = ask(scope, name, by)
        return rows, caveats.on_a_named_query(scope, name, has_rows=len(rows) > 0)

    return _read(settings, read)


def sql_query(settings: QuerySettings, sql: str, show: Show) -> list[str]:
    """Calls `show` once, with rows that may still be coming in."""
    shown = False

    def read(database: Database) -> list[str]:
        nonlocal shown
        if shown:
            raise ServiceError(str(MovedError()))
        if settings.site:
            accounts = settings.site.accounts
            columns = {"account": accounts.names} | accounts.columns
            table = pa.table({name: pa.array(c, pa.string()) for name, c in columns.items()})
            database.connection.register("accounts", table)
        reader = run_sql(database, sql)
        # Most results fit here, so an error or a second attempt comes before any output.
        first, withheld_bytes = [], 0
        for batch in reader:
            first.append(batch)
            if (withheld_bytes := withheld_bytes + batch.nbytes) > _WITHHELD_BYTES:
                break
        shown = True
        show(reader.schema, chain(first, reader if withheld_bytes > _WITHHELD_BYTES else ()))
        return [empty] if (empty := caveats.empty_lake(database)) else []

    return _read(settings, read)


def job(settings: JobSettings, job_id: str, now: datetime) -> list[History]:
    def read(database: Database) -> list[History]:
        if found := histories(database, job_id, settings.cluster, now):
            return found
        if empty := caveats.empty_lake(database):
            raise ServiceError(f"there is no job {job_id!r}. {empty}")
        clusters = " or ".join(map(repr, settings.cluster))
        where = f"cluster {clusters} of " if clusters else ""
        raise ServiceError(
            f"there is no job {job_id!r} in {where}{settings.lake}. A new job shows after the "
            "service's next flush."
        )

    # In UTC, since Python orders and subtracts the times of one zone by what its clocks show.
    return read_lake(settings.lake, read, "UTC", settings.memory_limit)


def jobs(settings: JobsSettings, limit: int | None, remarks: list[str]) -> Iterator[Page]:
    """Any number of them in little memory. It adds to `remarks` what the user should know."""
    after, is_first = None, True

    def read(database: Database) -> Page:
        scope = scope_of(database, settings)
        page = page_of_jobs(scope, settings, min(limit or ROWS_AT_ONCE, ROWS_AT_ONCE), after)
        if is_first and len(page.rows):
            remarks[:] = caveats.on_jobs(scope, page.rows)
        elif is_first:
            remarks[:] = [caveats.empty_lake(database) or caveats.nothing_found(scope)]
        return page

    while is_first or (after and limit != 0):
        yield (page := _read(settings, read))
        after, is_first, limit = page.next, False, limit and limit - len(page.rows)


def report(settings: ReportSettings) -> list[str]:
    from stream_svc.query.report.contents import contents_of
    from stream_svc.query.report.page import page_of

    out = Path(settings.out).expanduser().absolute()
    if out.is_dir() or not out.parent.is_dir():
        problem = f"{out} is a folder" if out.is_dir() else f"there is no folder {out.parent}"
        raise SettingsError(f"--out: {problem}")

    def read(database: Database) -> tuple[str, list[str]]:
        if empty := caveats.empty_lake(database):
            raise ServiceError(f"there is nothing to report. {empty}")
        scope = scope_of(database, settings)
        database.load_small_files(scope.period.start.date(), scope.period.last_date)
        contents = contents_of(scope, settings.currency)
        said = [
            f"Wrote {settings.out} for {contents.scope}.",
            *contents.notes,
            *contents.stale_waits,
        ]
        return page_of(contents), said

    page, said = _read(settings, read)
    _write(out, page)
    return said


def _write(path: Path, page: str) -> None:
    """A report that is being served is replaced whole. A device or a link is written through."""
    in_place = path.is_symlink() or (path.exists() and not path.is_file())
    draft = path if in_place else path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
        if not in_place:
            draft.replace(path)
    except OSError as error:
        if not in_place and draft.exists():
            draft.unlink()
        raise ServiceError(f"cannot write {path}: {error.strerror}") from None


def _read(settings: AnswerSettings, read: Callable[[Database], T]) -> T:
    return read_lake(settings.lake, read, settings.timezone.key, settings.memory_limit)


def scope_of(database: Database, settings: ScopeSettings) -> Scope:
    now = now_of(settings)
    return Scope(
        database,
        period_of(database, settings.first, settings.to, settings.timezone, now),
        now,
        {name: value for name in FILTERS if (value := getattr(settings, name))},
        settings.cpu_hour_rate,
        settings.gpu_hour_rate,
        settings.site or Site(),
    )
