"""A snapshot of the lake as tables in DuckDB."""

import copy
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from datetime import date
from typing import Any, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.errors import ServiceError, SettingsError
from stream_svc.escaping import inert
from stream_svc.lake.listing import TableFile
from stream_svc.model.tables import TABLES, Table
from stream_svc.query.extracts import EXTRACTS, extract_named
from stream_svc.query.native_scan import dated_schema, native_root, native_scan
from stream_svc.query.native_scan import literal as literal
from stream_svc.query.snapshot import MovedError, Snapshot

T = TypeVar("T")
Row = dict[str, Any]
TABLE_NAMES = (*TABLES, "open_jobs")

_ATTEMPTS = 5
_BYTES_PER_THREAD = 128 * 2**20
_MOST_CACHED_FOOTERS = 1500  # each takes about 80 KB, which DuckDB's memory limit does not count
_FEW_FILES, _FILES_AT_ONCE, _SMALL_ROWS, _MOST_LOADED_ROWS = 200, 100, 500, 200_000
_MOST_LOADED_BYTES = 48 * 2**20
_LOADED_BYTES = """SELECT sum(memory_usage_bytes) AS bytes FROM duckdb_memory()
    WHERE tag IN ('IN_MEMORY_TABLE', 'OVERFLOW_STRINGS')"""
_OF_A_SCAN = re.compile(r".*?reading the stream .*? failed: (.*?)(\. Detail: Python exception.*)?$")
_NO_DOWNLOADS = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


class Copied(NamedTuple):
    """A quicker way to the rows of some files."""

    sql: str
    files: frozenset[TableFile]


class Shared(NamedTuple):
    """What a server keeps for all its sessions."""

    open_jobs: Callable[[], pa.Table] | None = None
    copied: Callable[[str, list[TableFile]], Copied | None] = lambda name, files: None


class Database:
    """A table is attached when a query first names it, since listing one takes time."""

    def __init__(self, url: str, zone: str, config: dict[str, Any]) -> None:
        self.snapshot, self.zone = Snapshot(url), ZoneInfo(zone)
        self.connection = duckdb.connect(config=_NO_DOWNLOADS | config)
        self._root = native_root(url)
        self._attached: set[str] = set()
        self._view = "VIEW"
        self._native_files: set[TableFile] = set()
        self._shared = Shared()
        self._loaded: dict[str, Copied] = {}
        self.is_sealed = False
        self.prepared: dict[str, Any] = {}
        """What each temporary table was made for, so that later queries can use it again."""
        self.connection.execute("SET enable_progress_bar = false")
        # Both would otherwise come from the machine.
        self.connection.execute("SET GLOBAL Calendar = 'gregorian'")
        try:
            self.connection.execute(f"SET GLOBAL TimeZone = {literal(zone)}")
        except duckdb.Error:
            raise SettingsError(f"DuckDB does not know the time zone {zone!r}") from None

    def session(self, snapshot: Snapshot, shared: Shared) -> "Database":
        """Another connection, with its own tables but within the same memory limit and caches."""
        other = copy.copy(self)
        other.snapshot, other.connection = snapshot, self.connection.cursor()
        other._attached, other._view, other._shared = set(), "TEMP VIEW", shared
        other.prepared, other._loaded = {}, {}
        return other

    @property
    def has_a_copy(self) -> bool:
        """Whether a server keeps the rows of `jobs` at hand."""
        return self._shared.copied is not Shared().copied

    def attach(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self._attached:
                continue
            if name == "open_jobs":
                self.connection.register(name, self.open_jobs())
            else:
                self._attach(name, self.snapshot.files(extract_named(name).table))
            self._attached.add(name)

    def _attach(self, name: str, files: list[TableFile]) -> None:
        if copied := self._shared.copied(name, files):
            rest = [file for file in files if file not in copied.files]
            sql = f"{copied.sql} UNION ALL {self.select(name, rest)}" if rest else copied.sql
        elif name in EXTRACTS:
            sql = self.select(name, files)
        else:
            self._attach_files(name, TABLES[name], files)
            return
        self._define(name, sql)

    def _define(self, name: str, sql: str) -> None:
        self.connection.execute(f"CREATE {self._view} {name} AS {sql}")

    def select(self, name: str, files: list[TableFile]) -> str:
        """SQL for what these files give a table or an extract."""
        extract, part = extract_named(name), f"part_{len(self._attached)}"
        self._attached.add(part)
        self._attach_files(part, TABLES[extract.table], files)
        return extract.sql.format(part)

    def rows_on(
        self, table: str, dates: Callable[[str], bool], sql: str, **values: object
    ) -> list[Row]:
        """`sql` reads these dates of the table as `part`, and DuckDB plans for no other file."""
        if not (files := [file for file in self.snapshot.files(table) if dates(file.date)]):
            return []
        part = self.select(table, files)
        return self.rows(f"WITH part AS NOT MATERIALIZED ({part}) {sql}", **values)

    def load_small_files(self, first: date, last: date) -> None:
        """Before many queries of these dates. Opening a file costs as much as thousands of rows."""
        for table in ("events", "runs", "jobs"):
            dates = {d for d in self.snapshot.dates(table) if str(first) <= d <= str(last)}
            files = [file for file in self.snapshot.files(table) if file.date in dates]
            rows_on = self.snapshot.rows_by_date(table)
            rows = sum(rows_on[day] for day in dates)
            if len(files) > _FEW_FILES and rows < min(_SMALL_ROWS * len(files), _MOST_LOADED_ROWS):
                self._load(table, files)

    def _load(self, table: str, files: list[TableFile]) -> None:
        """A few at a time, because DuckDB keeps much of each file until its scan has ended.

        Only reading them shows how large the rows are, so it begins with fewer, and may stop.
        """
        name, count = f"loaded_{table}", 0
        self.connection.execute("SET GLOBAL parquet_metadata_cache = false")
        self.connection.execute(f"CREATE TEMP TABLE {name} AS {self.select(table, [])}")
        while count < len(files) and self.rows(_LOADED_BYTES)[0]["bytes"] < _MOST_LOADED_BYTES:
            some = files[count : count + min(count + 1, _FILES_AT_ONCE)]
            self.connection.execute(f"INSERT INTO {name} {self.select(table, some)}")
            count += len(some)
            self._loaded[table] = Copied(f"FROM {name}", frozenset(files[:count]))

    def _attach_files(self, name: str, table: Table, files: list[TableFile]) -> None:
        """Either way of reading skips the dates that a query excludes."""
        if (loaded := self._loaded.get(table.name)) and loaded.files.issubset(files):
            rest = self.select(table.name, [file for file in files if file not in loaded.files])
            self._define(name, f"{loaded.sql} UNION ALL {rest}")
        elif not files:
            self.connection.register(name, dated_schema(table).empty_table())
        elif self._root:
            if len(self._native_files) <= _MOST_CACHED_FOOTERS:
                self._native_files.update(files)
                if len(self._native_files) > _MOST_CACHED_FOOTERS:
                    self.connection.execute("SET GLOBAL parquet_metadata_cache = false")
            self._define(name, native_scan(self.connection, self._root, table, files))
        else:
            from stream_svc.query.paced_dataset import arrow_scan

            dataset = arrow_scan(self.snapshot.url, dated_schema(table), files)
            self.connection.register(name, dataset)

    def seal(self, tables: Iterable[str]) -> None:
        """Attach these, then deny DuckDB every file for good. Call it before any query.

        A SELECT can hold a COPY, and DuckDB may overwrite any file that it may read, so only
        reading through pyarrow keeps a user's SQL from changing the lake.
        """
        self._root, self.is_sealed = None, True
        self.attach(tables)
        self.connection.execute("SET enable_external_access = false")
        self.connection.execute("SET python_enable_replacements = false")
        self.connection.execute("SET lock_configuration = true")

    def table(self, sql: str, **values: object) -> pa.Table:
        """Runs the product's own SQL. Users' text is a `literal`, or one of `values` as $name."""
        code = re.sub(r"'[^']*'", "", sql)
        named = re.findall(r"(?:FROM|JOIN)\s+(\w+)", code)
        self.attach(name for name in named if name in TABLE_NAMES or name in EXTRACTS)
        used = {name: values[name] for name in re.findall(r"\$(\w+)", code)}
        result = self.connection.sql(sql, params=used)
        return pa.table({}) if result is None else result.to_arrow_table()

    def rows(self, sql: str, **values: object) -> list[Row]:
        return rows_of(self.table(sql, **values))

    def open_jobs(self, job_id: str | None = None) -> pa.Table:
        """With `job_id`, only some: among them, those that have it as their id or display id."""
        if self._shared.open_jobs:
            jobs = self._shared.open_jobs()
            return jobs if job_id is None else _with_id(jobs, job_id)
        jobs, streams = self.snapshot.open_jobs(job_id), self.snapshot.overtaken_streams()
        if not streams or not len(jobs):
            return jobs
        self.connection.register("stored", jobs)
        try:
            overtaken = "list_contains($streams, stored.stream)"
            first_date = f"SELECT min(last_event_at)::DATE - 1 AS d FROM stored WHERE {overtaken}"
            if (since := self.rows(first_date, streams=streams)[0]["d"]) is None:
                return jobs
            ended_elsewhere = f"""
                SELECT stored.cluster, stored.job_id FROM stored JOIN jobs USING (cluster, job_id)
                WHERE {overtaken} AND date >= DATE '{since}' AND ended_at >= last_event_at"""
            others = f"FROM stored ANTI JOIN ({ended_elsewhere}) USING (cluster, job_id)"
            return self.table(others, streams=streams)
        finally:
            self.connection.unregister("stored")


def _with_id(jobs: pa.Table, job_id: str) -> pa.Table:
    ids = jobs["job_id"], pc.map_lookup(jobs["labels"], "display_id", "first")
    return jobs.filter(pc.or_kleene(*(pc.equal(column, job_id) for column in ids)))


def rows_of(table: pa.Table) -> list[Row]:
    rows: list[Row] = table.to_pylist(maps_as_pydicts="lossy")
    return rows


def read_lake(url: str, read: Callable[[Database], T], zone: str, memory_bytes: int) -> T:
    """Calls `read`, and again with a new snapshot if a compaction takes a file from under it."""

    def attempt() -> T:
        with limited(url, zone, memory_bytes) as database, explained(database):
            return _interruptibly(read, database)

    return until_still(attempt)


def connect(url: str) -> duckdb.DuckDBPyConnection:
    """Every table, with DuckDB's usual limits and its usual access to other files."""

    def attempt() -> duckdb.DuckDBPyConnection:
        database = Database(url, "UTC", {})
        with explained(database):
            database.attach(TABLE_NAMES)
        return database.connection

    return until_still(attempt)


def _interruptibly(read: Callable[[Database], T], database: Database) -> T:
    """Python sees no Ctrl-C while its main thread waits in DuckDB for a batch."""
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read, database)
        try:
            return reading.result()
        finally:
            while not reading.done():  # it may be between two queries
                database.connection.interrupt()
                wait([reading], timeout=0.02)


def until_still(attempt: Callable[[], T]) -> T:
    for _ in range(_ATTEMPTS - 1):
        with suppress(MovedError):
            return attempt()
    return attempt()


@contextmanager
def limited(url: str, zone: str, memory_bytes: int) -> Iterator[Database]:
    with ExitStack() as stack:
        spill = ""  # DuckDB's default is in the working directory, which may be the lake
        with suppress(OSError):
            spill = stack.enter_context(tempfile.TemporaryDirectory(prefix="stream-svc-"))
        config = {
            "memory_limit": f"{memory_bytes}B",
            "temp_directory": spill,
            "threads": max(1, min(os.cpu_count() or 1, memory_bytes // _BYTES_PER_THREAD)),
        }
        database = Database(url, zone, config)
        stack.callback(database.connection.close)
        database.connection.execute("SET GLOBAL parquet_metadata_cache = true")  # they are reread
        yield database


@contextmanager
def explained(database: Database) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        cause = inert(str(error).partition("\n")[0])
        if "Out of Memory" in cause:
            raise ServiceError("the query ran out of memory: raise --memory-limit") from None
        if of_a_file := _OF_A_SCAN.match(cause):
            cause = of_a_file[1]
        elif database.is_sealed and re.match(
            "(Conversion|Out of Range|Invalid Input) Error", cause
        ):
            raise SettingsError(cause) from None  # found only as the rows go by
        if database.snapshot.has_moved():
            raise MovedError from None
        if re.search(r"parquet|\.bin\b|thrift|zstd", cause, re.IGNORECASE):
            cause += ". `stream-svc verify` checks the lake's files."
        raise ServiceError(cause) from None
