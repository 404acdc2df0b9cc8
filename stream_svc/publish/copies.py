"""What Delta and Iceberg have in common: a table of Parquet files that is changed by commits.

A copy keeps no record of progress beside its files. Each file's name says which state of the lake
it brought its day to, so files and progress are committed together.
"""

import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple, Protocol

import pyarrow as pa

from stream_svc.errors import FencedError, HaltError, ServiceError, UnavailableError
from stream_svc.model.tables import Table

DATE = "date"
LAKE_ID_PROPERTY = "stream-svc.lake-id"
_NAME = re.compile(r"(?:^|/)part-([0-9]{10})-([0-9a-f]{16})-[0-9a-f]{12}\.parquet$")


class CopyUnavailableError(UnavailableError):
    """Unlike the lake's store, a copy's library has not waited for the outage to end."""


class Part(NamedTuple):
    """A file of a copy."""

    path: str
    date: str
    rows: int

    @property
    def mark(self) -> str:
        """Empty for a file that another program wrote."""
        return match[2] if (match := _NAME.search(self.path)) else ""


class NewPart(NamedTuple):
    part: Part
    size_bytes: int
    bounds: tuple[int, int]
    """The least and the greatest value of the table's `date_column`."""


class Copy(Protocol):
    """One table as of one version. Its calls block."""

    name: str
    version: int
    file_schema: pa.Schema

    def parts(self) -> list[Part]: ...

    def path_for(self, name: str) -> str: ...

    def reading(self, path: str) -> IO[bytes]: ...

    def writing(self, path: str) -> IO[bytes]: ...

    def commit(self, added: list[NewPart], removed: list[Part]) -> None:
        """Raises FencedError, and never tries again, if the table has a later version."""

    def expire(self) -> int:
        """Drop old snapshots, and return how many files of rows were deleted."""


class Destination(Protocol):
    name: str

    def open(self, table: Table) -> Copy:
        """Create the copy if there is none, and add the columns that it lacks."""


def part_name(date: str, version: int, mark: str) -> str:
    return f"{DATE}={date}/part-{version:010}-{mark}-{secrets.token_hex(6)}.parquet"


def written_on(path: str) -> int | None:
    """The only version on top of which that file can be committed. None if it is not ours."""
    return int(match[1]) if (match := _NAME.search(path)) else None


def described(table: Table, key: str) -> pa.Schema:
    """A copy's columns, each with its meaning under that key."""
    columns = [*table.columns, (DATE, pa.date32(), f"The UTC day of `{table.date_column}`.")]
    return pa.schema(pa.field(name, type_, metadata={key: doc}) for name, type_, doc in columns)


def check_is_a_copy_of(lake_id: str, name: str, properties: dict[str, str]) -> None:
    if (found := properties.get(LAKE_ID_PROPERTY)) != lake_id:
        what = "is a copy of another lake" if found else "was not made by `publish`"
        raise HaltError(f"{name} {what}, and was left alone: drop it, or publish elsewhere")


@contextmanager
def failures_of(name: str, *conflicts: type[Exception]) -> Iterator[None]:
    """The libraries pass on the errors of whatever store, database or client lies below them."""
    try:
        yield
    except ServiceError:
        raise
    except conflicts:
        raise FencedError(f"another program has changed {name} meanwhile") from None
    except Exception as error:
        plain = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
        cause = " ".join(plain.split())[:400] or type(error).__name__
        raise CopyUnavailableError(f"cannot publish to {name}: {cause}") from None
