"""A copy of the tables that pages read, in DuckDB's own format on the local disk.

It spares each query the opening of every file. A lake's files never change, so the copy is kept
in parts that each hold some files. A reader takes the parts whose files are all in its snapshot,
and the other files from the lake. So no answer depends on how far the copy has got.
"""

import shutil
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import duckdb

from stream_svc.errors import ServiceError
from stream_svc.lake.listing import TableFile
from stream_svc.query.database import Copied, Database, literal
from stream_svc.query.days import local_days
from stream_svc.query.extracts import EXTRACTS, extract_named
from stream_svc.query.snapshot import Snapshot

_NAMES = (*EXTRACTS, "runs", "jobs")
_ROWS_A_PART, _FILES_A_PART = 100_000, 200
_LEAST_FREE_BYTES = 2**30


class Part(NamedTuple):
    number: int
    lineage: int
    """A lake that was restored or made anew gives the same names to other files."""
    files: frozenset[TableFile]


class LocalCopy:
    """One thread changes it, while any number read it."""

    def __init__(self, database: Database, folder: Path) -> None:
        self._folder, path = folder, folder / "copy.duckdb"
        options = "RECOVERY_MODE no_wal_writes, STORAGE_VERSION 'latest'"
        database.connection.execute(f"ATTACH {literal(str(path))} AS copy ({options})")
        path.unlink()  # it stays open, and not even a killed server leaves it behind
        database.connection.from_arrow(local_days(database.zone)).create("local_days")
        self._parts: dict[str, tuple[Part, ...]] = dict.fromkeys(_NAMES, ())
        self._last_number = 0

    def parts_for(self, name: str, files: list[TableFile], lineage: int) -> list[Part]:
        there = set(files)
        parts = self._parts.get(name, ())
        return [part for part in parts if part.lineage == lineage and part.files <= there]

    def still_has(self, parts: list[Part]) -> bool:
        """Ask after reading them: a part is forgotten before its rows are deleted."""
        kept = {part.number for of_one in self._parts.values() for part in of_one}
        return all(part.number in kept for part in parts)

    @staticmethod
    def rows_of(name: str, parts: list[Part]) -> Copied:
        sql = f"SELECT * EXCLUDE copy_part FROM copy.main.{name} WHERE {_among(parts)}"
        return Copied(sql, frozenset().union(*(part.files for part in parts)))

    def advance(self, database: Database, lineage: int) -> bool:
        """One short step towards the database's snapshot. False if none was left."""
        try:
            return self._advance(database, lineage)
        except (duckdb.FatalException, duckdb.TransactionException):
            self._parts = dict.fromkeys(_NAMES, ())  # after a failed write, it may be unreadable
            raise

    def _advance(self, database: Database, lineage: int) -> bool:
        for name in _NAMES:
            table = extract_named(name).table
            files = database.snapshot.files(table)
            usable = self.parts_for(name, files, lineage)
            if outdated := [part for part in self._parts[name] if part not in usable]:
                self._parts[name] = tuple(usable)
                database.connection.execute(f"DELETE FROM copy.{name} WHERE {_among(outdated)}")
                return True
            copied = self.rows_of(name, usable).files if usable else frozenset()
            # A staged file is about to get another name.
            missing = [f for f in files if f not in copied and f.key.endswith(".parquet")]
            if missing:
                # An extract has a small share of its table's rows.
                rows = _ROWS_A_PART * (10 if name in EXTRACTS else 1)
                self._add(database, name, _newest(database.snapshot, table, missing, rows), lineage)
                return True
        return False

    def _add(self, database: Database, name: str, files: list[TableFile], lineage: int) -> None:
        if shutil.disk_usage(self._folder).free < _LEAST_FREE_BYTES:
            raise ServiceError(f"{self._folder} has less than 1 GiB free: set TMPDIR")
        self._last_number += 1
        source = extract_named(name).condensed.format(database.select(name, files))
        rows = f"SELECT *, {self._last_number} AS copy_part FROM ({source})"
        database.connection.execute(f"CREATE TABLE IF NOT EXISTS copy.{name} AS {rows} LIMIT 0")
        database.connection.execute(f"INSERT INTO copy.{name} {rows}")
        self._parts[name] += (Part(self._last_number, lineage, frozenset(files)),)


def _among(parts: list[Part]) -> str:
    """As ranges of numbers, of which there are few."""
    numbers = {part.number for part in parts}
    firsts = sorted(n for n in numbers if n - 1 not in numbers)
    lasts = sorted(n for n in numbers if n + 1 not in numbers)
    return " OR ".join(f"copy_part BETWEEN {a} AND {b}" for a, b in zip(firsts, lasts, strict=True))


def _newest(snapshot: Snapshot, table: str, files: list[TableFile], rows: int) -> list[TableFile]:
    """The last of these files, up to about that many rows."""
    rows_on = snapshot.rows_by_date(table)
    files_on = Counter(file.date for file in snapshot.files(table))
    some, total = [], 0.0
    for file in files[: -_FILES_A_PART - 1 : -1]:
        some.append(file)
        if (total := total + rows_on[file.date] / files_on[file.date]) >= rows:
            break
    return some[::-1]
