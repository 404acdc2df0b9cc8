"""What a day of a copy lacks, and the file that makes it level with the lake."""

import asyncio
from collections import Counter
from datetime import date
from typing import NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from xxhash import xxh3_64_hexdigest

from stream_svc.corrections.cut import Day, batches_of, in_stored_order
from stream_svc.errors import HaltError, ServiceError
from stream_svc.lake import format as fmt
from stream_svc.lake.downloads import downloaded
from stream_svc.lake.folder_audit import FolderAudit
from stream_svc.lake.merging import whole
from stream_svc.lake.store import Store
from stream_svc.model.tables import Table
from stream_svc.publish.copies import DATE, Copy, NewPart, Part, failures_of, part_name

_FOOTER_KEY = b"stream-svc.level"
_PARTS_BEFORE_MERGING = 10
_ROW_GROUP_BYTES = 64 * 2**20

Files = list[tuple[str, fmt.Published]]


class Level(msgspec.Struct, frozen=True):
    """Which rows a folder of the lake has. Compaction does not change it."""

    correction: int = 0
    committed: dict[str, int] = {}
    """Rows by stream."""
    rows: int = 0

    @property
    def mark(self) -> str:
        return xxh3_64_hexdigest(msgspec.json.encode(self, order="sorted"))

    def is_reached_by(self, parts: list[Part]) -> bool:
        """They are in the order of their commits."""
        if not parts or not self.rows:
            return not parts and not self.rows
        return (
            all(part.mark for part in parts)
            and parts[-1].mark == self.mark
            and sum(part.rows for part in parts) == self.rows
        )


class Change(NamedTuple):
    added: list[NewPart]
    removed: list[Part]


async def change_of(
    store: Store, day: Day, table: Table, level: Level, copy: Copy, parts: list[Part]
) -> Change:
    """Keeps the day's first parts if it can, and writes all of its other rows as one more."""
    audit = await day.audit(table)
    if not level.rows:
        return Change([], parts)
    kept = _worth_keeping(parts, level.rows)
    reached = await asyncio.to_thread(_level_of, copy, kept)
    while True:
        if (files := _files_since(reached, level, audit)) is None:
            kept, files = [], in_stored_order(audit)
        try:
            new = await _write(store, files, _PartWriter(copy, table, day.date, level))
        except HaltError as error:  # a file may only have been published or merged meanwhile
            if audit.agrees_with(later := await day.audit(table)):
                raise HaltError(f"{error}. Run `stream-svc verify`.") from None
            audit = later
            continue
        if not level.is_reached_by([*kept, new.part]):
            raise HaltError(
                f"{audit.folder} does not have the {level.rows:,} rows that were committed to it. "
                "Run `stream-svc verify`."
            )
        return Change([new], parts[len(kept) :])


def _worth_keeping(parts: list[Part], rows: int) -> list[Part]:
    """Small parts are merged by doubling, so a day has few files and a row is seldom rewritten."""
    kept, tail = list(parts), rows - sum(part.rows for part in parts)
    if tail <= 0:
        return []
    while len(parts) >= _PARTS_BEFORE_MERGING and kept and kept[-1].rows <= 2 * tail:
        tail += kept.pop().rows
    return kept


def _level_of(copy: Copy, parts: list[Part]) -> Level | None:
    """None if nothing can be added to them."""
    if not parts or not parts[-1].mark:
        return None
    with failures_of(copy.name):
        try:
            with copy.reading(parts[-1].path) as file:
                footer = pq.read_metadata(file).metadata
        except FileNotFoundError:
            return None
    level = msgspec.json.decode(footer[_FOOTER_KEY], type=Level)
    return level if level.is_reached_by(parts) else None


def _files_since(reached: Level | None, level: Level, audit: FolderAudit) -> Files | None:
    """None if the newer rows are not in files of their own."""
    if reached is None or reached.correction != level.correction:
        return None
    lacking = Counter(level.committed)
    lacking.subtract(reached.committed)
    files: Files = []
    for key, file in reversed(in_stored_order(audit)):
        if lacking[stream := fmt.origin_of(file.visible).stream] > 0:
            lacking[stream] -= file.rows
            files.append((key, file))
    return None if any(lacking.values()) else files[::-1]


class _PartWriter:
    """Holds one row group at a time."""

    def __init__(self, copy: Copy, table: Table, day: str, level: Level) -> None:
        self._copy, self._table, self._day, self._level = copy, table, day, level
        self._path = copy.path_for(part_name(day, copy.version, level.mark))
        self._batches: list[pa.RecordBatch] = []
        self._writer: pq.ParquetWriter | None = None
        self._extremes: list[int] = []
        self._rows = self._held_bytes = 0

    def add(self, key: str, data: bytes) -> None:
        names = self._table.schema.names
        if unknown := set(pq.read_schema(pa.BufferReader(data)).names) - set(names):
            raise ServiceError(f"{key} has the column {min(unknown)}: upgrade stream-svc")
        for batch in batches_of(data, self._table, names):
            self._batches.append(batch)
            self._held_bytes += batch.nbytes
            if self._held_bytes >= _ROW_GROUP_BYTES:
                self._write_row_group()

    def close(self) -> NewPart:
        self._write_row_group()
        with failures_of(self._copy.name):
            assert self._writer
            self._writer.add_key_value_metadata({_FOOTER_KEY: msgspec.json.encode(self._level)})
            self._writer.close()
            size_bytes = self._file.tell()
            self._file.close()
        bounds = min(self._extremes), max(self._extremes)
        return NewPart(Part(self._path, self._day, self._rows), size_bytes, bounds)

    def _write_row_group(self) -> None:
        if not self._batches:
            return
        rows, schema = pa.Table.from_batches(self._batches), self._copy.file_schema
        self._batches, self._held_bytes = [], 0
        self._rows += len(rows)
        self._extremes += pc.min_max(rows[self._table.date_column].cast("int64")).as_py().values()
        rows = rows.append_column(DATE, pa.repeat(date.fromisoformat(self._day), len(rows)))
        with failures_of(self._copy.name):
            if self._writer is None:
                self._file = self._copy.writing(self._path)
                self._writer = pq.ParquetWriter(
                    self._file, schema, compression="zstd", store_schema=False
                )
            self._writer.write_table(rows.select(schema.names).cast(schema))


async def _write(store: Store, files: Files, writer: _PartWriter) -> NewPart:
    async for key, file, data in downloaded(store, files):
        await asyncio.to_thread(writer.add, key, await asyncio.to_thread(whole, file, data))
    return await asyncio.to_thread(writer.close)
