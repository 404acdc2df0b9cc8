"""The lake as of one commit of each stream and one correction. Nothing here writes."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import aclosing
from itertools import groupby, product
from typing import TypeVar

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh3_64_hexdigest

from stream_svc.columnar.arrays import Mask
from stream_svc.columnar.sizes import coalesced
from stream_svc.engine.view import StateView
from stream_svc.errors import FencedError, HaltError
from stream_svc.lake import format as fmt
from stream_svc.lake.amendments import Amendments
from stream_svc.lake.downloads import Downloads
from stream_svc.lake.findings import FindingKind
from stream_svc.lake.folder_audit import FolderAudit, FolderAuditor, is_stream
from stream_svc.lake.format import Commit
from stream_svc.lake.listing import newest_commits
from stream_svc.lake.merging import whole
from stream_svc.lake.rewrite_log import Rewrite, newest_correction
from stream_svc.lake.store import Store, in_parallel
from stream_svc.lake.stream_reader import StreamReader
from stream_svc.lake.survey import DateSurvey, survey_date, surveys_to_read
from stream_svc.model.tables import EVENTS, RETAINED_EVENTS, Table, conformed

T = TypeVar("T")


class Cut:
    """Reading raises FencedError once the lake no longer has the cut's rows apart from others."""

    def __init__(self, store: Store, correction: Rewrite, commits: dict[str, Commit]) -> None:
        self.store, self.correction, self.commits = store, correction, commits
        self._auditor = FolderAuditor(store, commits, pending=correction.intents)
        self.downloads = Downloads(store)
        self.allows_newer_rows = False
        """For work that does not compare one table with another."""
        self.loaded_states: dict[str, StateView] = {}
        """By stream. A writer that has committed all its state need not read it again."""
        self._folders: set[tuple[str, str]] = set()
        self._amendments: Amendments | None = None

    @classmethod
    async def take(cls, store: Store) -> "Cut":
        correction = await newest_correction(store)  # first, so that it has no later commit's rows
        commits = {s: c for s, c in (await newest_commits(store)).items() if is_stream(s)}
        cut = cls(store, correction, commits)
        await cut._auditor.load()
        cut._folders = await cut._auditor.committed_folders()
        return cut

    def horizon(self, table: Table) -> str:
        return self.correction.horizons.get(table.name, "")

    def dates(self, *tables: Table) -> list[str]:
        """Those on which any of these tables has ever had rows."""
        names = {table.name for table in tables}
        return sorted({date for date, name in self._folders if name in names})

    def log_on(self, date: str) -> Table:
        """The table that has the date's events for a replay."""
        return RETAINED_EVENTS if date < self.horizon(EVENTS) else EVENTS

    def mark(self, date: str, tables: Iterable[Table]) -> str:
        """It changes whenever a stream commits rows to those tables on that date."""
        counts = [
            (stream, table.name, rows)
            for table in tables
            for stream, commit in sorted(self.commits.items())
            if (rows := commit.rows.get(table.name, {}).get(date))
        ]
        return xxh3_64_hexdigest(msgspec.json.encode(counts))

    async def on(self, date: str) -> "Day":
        return Day(self, await survey_date(self._auditor, date), self._folders)

    async def counts(self, table: Table, dates: Iterable[str]) -> dict[str, int]:
        """The rows on each of those dates that has any."""

        async def count_on(date: str) -> tuple[str, int]:
            audit = await (await self.on(date)).audit(table)
            return date, sum(file.rows for file in audit.files.values())

        return {date: count for date, count in await in_parallel(count_on, dates) if count}

    async def read_log(
        self, dates: Iterable[str], of_a_file: Callable[[bytes], list[T]]
    ) -> list[T]:
        """Like `Day.read`, for the events that a replay would have of those dates."""
        results: list[T] = []
        for date in dates:
            results += await (await self.on(date)).read(self.log_on(date), of_a_file)
        return results

    async def days(self, dates: list[str], tables: Iterable[Table]) -> AsyncIterator["Day"]:
        """Like `on` for each date in order, but it reads those tables ahead."""
        folders = self._folders & set(product(dates, (table.name for table in tables)))
        with_rows = {date for date, _ in folders}
        surveys = surveys_to_read(self._auditor, folders, self.downloads)
        async with aclosing(surveys):
            for date in sorted(dates):
                if date in with_rows:
                    yield Day(self, await anext(surveys), self._folders)
                else:
                    yield await self.on(date)

    async def amendments(self) -> Amendments:
        self._amendments = self._amendments or await Amendments.of(self.store, self.correction)
        return self._amendments

    async def job_state(self, stream: str) -> StateView:
        commit = self.commits[stream]
        if not (state := self.loaded_states.get(stream)):
            reader = StreamReader(self.store, stream, commit)
            state = StateView.of_files(await in_parallel(reader.read, reader.files("jobs")))
        waiting = (await self.amendments()).waiting_for(stream, commit.corrections)
        return state.amended(waiting)


class Day:
    """One date of a cut."""

    def __init__(self, cut: Cut, survey: DateSurvey, folders: set[tuple[str, str]]) -> None:
        if survey.damages:
            raise HaltError(f"{survey.damages[0].text}. Run `stream-svc verify`.")
        self._cut, self.date, self._survey, self._folders = cut, survey.date, survey, folders

    async def audit(self, table: Table) -> FolderAudit:
        """Raises HaltError if the folder is harmed. A stray file is no part of it."""
        folder, earlier = fmt.table_folder(table.name, self.date), None
        while True:
            audit = await self._survey.audit(folder)
            await self._check_is_within_the_cut(audit)
            if not (harms := [one for one in audit.findings if one.kind != FindingKind.STRAY]):
                return audit
            if earlier and earlier.agrees_with(audit):
                raise HaltError(f"{harms[0].text}. Run `stream-svc verify`.")
            earlier = audit

    async def read(self, table: Table, of_a_file: Callable[[bytes], list[T]]) -> list[T]:
        """What the function makes of each Parquet file, in the order in which rows were stored."""
        return await self.read_together(
            table, lambda files: [result for data in files for result in of_a_file(data)]
        )

    async def read_together(
        self, table: Table, of_files: Callable[[Iterator[bytes]], list[T]]
    ) -> list[T]:
        """Like `read`, but the function is given many files at a time, if they are small."""
        if (self.date, table.name) not in self._folders:
            return []
        audit = await self.audit(table)
        while True:
            results: list[T] = []
            try:
                async for portion in self._cut.downloads.portions_of(in_stored_order(audit)):
                    files = (whole(file, data) for _, file, data in portion)
                    results += await asyncio.to_thread(of_files, files)
                return results
            except HaltError as error:
                if audit.agrees_with(later := await self.audit(table)):
                    raise HaltError(f"{error}. Run `stream-svc verify`.") from None
                audit = later

    async def _check_is_within_the_cut(self, audit: FolderAudit) -> None:
        cut, intent = self._cut, audit.intent
        if intent.correction > cut.correction.seq:
            if (await newest_correction(cut.store)).seq < intent.correction:
                raise HaltError(
                    f"{fmt.REWRITES_FOLDER} lacks the correction that rewrote {audit.folder}: put "
                    "it back"
                )
            raise FencedError("another command has corrected the lake meanwhile")
        is_ahead = (one.seq > cut.commits.get(s, Commit()).seq for s, one in intent.covered.items())
        if any(is_ahead) and not (audit.findings or cut.allows_newer_rows):
            raise FencedError(f"newer rows were merged into {audit.folder} meanwhile")


def in_stored_order(audit: FolderAudit) -> list[tuple[str, fmt.Published]]:
    """Merged files, and then each stream's."""
    return sorted(audit.files.items(), key=lambda item: fmt.origin_of(item[1].visible))


def batches_of(data: bytes, table: Table, columns: Iterable[str]) -> Iterator[pa.RecordBatch]:
    """Those columns of a Parquet file that is known to be whole."""
    schema, file = pa.schema(map(table.schema.field, columns)), _opened(data)
    for group in range(file.num_row_groups):
        yield from _of_a_row_group(file, group, schema)


def joined_batches(
    files: Iterable[bytes], table: Table, columns: Iterable[str]
) -> Iterator[pa.RecordBatch]:
    """`batches_of` each. Small ones are joined first, since any work has a cost for each batch."""
    schema = pa.schema(map(table.schema.field, columns))
    names = schema.names
    stored = (
        batch
        for file in map(_opened, files)
        for group in range(file.num_row_groups)
        for batch in file.read_row_group(group, names, use_threads=False).to_batches()
    )
    for _, alike in groupby(stored, lambda batch: batch.schema):
        yield from (conformed(batch, schema) for batch in coalesced(alike))


def rows_where(
    data: bytes, table: Table, columns: Iterable[str], is_wanted: Callable[[pa.RecordBatch], Mask]
) -> Iterator[pa.RecordBatch]:
    """Whole rows, chosen by those columns. A row group that has none is not read any further."""
    schema, file = pa.schema(map(table.schema.field, columns)), _opened(data)
    for group in range(file.num_row_groups):
        for choosing in _of_a_row_group(file, group, schema):
            if (wanted := is_wanted(choosing)).any():
                for rows in _of_a_row_group(file, group, table.schema):
                    yield rows if wanted.all() else rows.filter(wanted)


def _opened(data: bytes) -> pq.ParquetFile:
    return pq.ParquetFile(pa.BufferReader(data))


def _of_a_row_group(file: pq.ParquetFile, group: int, schema: pa.Schema) -> list[pa.RecordBatch]:
    """One batch, or none if it is empty."""
    rows = file.read_row_group(group, schema.names, use_threads=False).combine_chunks()
    return [conformed(batch, schema) for batch in rows.to_batches()]
