"""What every rewrite does to a folder: merge some of its files, and say so in an intent."""

import asyncio
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa

from stream_svc.errors import HaltError
from stream_svc.lake import format as fmt
from stream_svc.lake.commit_log import CommitLog
from stream_svc.lake.encoding import as_parquet, from_parquet
from stream_svc.lake.findings import damage_of
from stream_svc.lake.format import Commit, Covered, Intent, Merged, Published, streams_of
from stream_svc.lake.store import MANY, Store, in_parallel
from stream_svc.model.tables import STORED_TABLES

_BYTES_PER_PIECE = 2**15  # what a table of no rows costs
_JOINED_BYTES = 2**26  # joining the pieces speeds up sorting, but takes another copy


class FolderDraft:
    """A folder's next intent in the making."""

    def __init__(
        self, store: Store, folder: str, last: Intent, correction: int | None = None
    ) -> None:
        """A correction gives the number of the one before it."""
        self._store, self._folder, self._last, self._correction = store, folder, last, correction
        self._kept, self._covered = list(last.files), dict(last.covered)
        self._outputs: list[tuple[str, Merged]] = []
        self._encoded: list[tuple[Merged, bytes]] = []
        self._pieces: list[pa.Table] = []
        self._streams: set[str] = set()
        self._added = self._removed = 0
        self.held_bytes = 0

    def replace(self, file: Published, kept_rows: pa.Table | None) -> None:
        """An intent covers a stream's files up to a number, so each stream's come in order."""
        if isinstance(file, Merged):
            self._kept.remove(file)
        else:
            stream, seq = fmt.origin_of(file.visible)
            rows = self._covered.get(stream, Covered()).rows + file.rows
            self._covered[stream] = Covered(seq, rows)
        self._removed += file.rows - (0 if kept_rows is None else len(kept_rows))
        self._hold(kept_rows, streams_of(file))

    def add(self, rows: pa.Table, streams: Iterable[str]) -> None:
        self._added += len(rows)
        self._hold(rows, streams)

    async def encode_file(self) -> None:
        """Make one file of the rows that it holds, which frees their memory."""
        if not self._pieces:
            return
        table = self._folder.partition("/")[0]
        number = self._last.seq + 1 + len(self._outputs) + len(self._encoded)
        visible = fmt.visible_key(table, fmt.date_of(self._folder), fmt.COMPACTED, number)
        date_column = STORED_TABLES[table].date_column
        self._encoded.append(await asyncio.to_thread(self._merged, date_column, visible))

    async def write_file(self) -> None:
        """Stage the rows that it holds as one file."""
        await self.encode_file()
        while self._encoded:
            (output, data), token = self._encoded.pop(0), secrets.token_hex(8)
            key = fmt.staged_output_key(self._folder, self._last.seq + 1, token, self._correction)
            self._outputs.append((await self._store.stage(key, data), output))

    async def intent(self) -> Intent:
        await self.write_file()
        return Intent(
            seq=self._last.seq + max(len(self._outputs), 1),
            follows=self._last.seq,
            files=(*self._kept, *(file for _, file in self._outputs)),
            sources={file.visible: source for source, file in self._outputs},
            covered=self._covered,
            added=self._last.added + self._added,
            removed=self._last.removed + self._removed,
            correction=self._last.correction,
        )

    def _hold(self, rows: pa.Table | None, streams: Iterable[str]) -> None:
        if rows is not None and len(rows):
            self._pieces.append(rows)
            self._streams.update(streams)
            self.held_bytes += rows.get_total_buffer_size() + _BYTES_PER_PIECE

    def _merged(self, date_column: str, visible: str) -> tuple[Merged, bytes]:
        """Rows of equal time keep their order."""
        # A column that only some releases wrote is kept, and is null in the others' rows.
        rows = pa.concat_tables(self._pieces, promote_options="default")
        streams = tuple(sorted(self._streams))
        is_small = self.held_bytes <= _JOINED_BYTES
        self._pieces, self._streams, self.held_bytes = [], set(), 0
        rows = rows.combine_chunks() if is_small else rows
        rows = rows.sort_by(date_column)
        data = as_parquet(rows, rows.schema)
        sha256, now = fmt.checksum(data), round(time.time(), 3)
        file = Merged(
            visible, len(rows), len(data), sha256, now, streams=streams, memory_bytes=rows.nbytes
        )
        return file, data


def whole(file: Published, data: bytes | None) -> bytes:
    """Rewriting a damaged file would give its rows a checksum that fits."""
    if damage := damage_of(file.visible, data, file):
        raise HaltError(damage.text)
    return data or b""


def rows_in(file: Published, data: bytes | None) -> pa.Table:
    return from_parquet(file.visible, whole(file, data))


async def remove_sources(store: Store, commits: dict[str, Commit]) -> None:
    """Publish what is left, and see to it that no writer that slept can publish it again."""

    async def remove(stream: str) -> None:
        commit, staged = commits[stream], await store.list(fmt.staged_folder(stream))
        log, unremoved = CommitLog(store, stream), set(staged)
        kept = {file.key for file in commit.state}
        for file in commit.files:
            with suppress(HaltError):  # it is met again, and reported, in its folder
                if file.staged not in unremoved or await log.publish(file):
                    continue
            kept.add(file.staged)
        await store.delete(
            [key for key in staged if 0 < (fmt.seq_of(key) or 0) <= commit.seq and key not in kept]
        )

    await in_parallel(remove, commits, MANY)


def by_incarnation(files: list[Published]) -> list[list[Published]]:
    """Groups in each of which a topic and a partition name one stream."""
    groups: list[tuple[dict[object, str], list[Published]]] = []
    for file in files:
        places = {fmt.kafka_partition(stream) or stream: stream for stream in streams_of(file)}
        for streams, group in groups:
            if all(streams.get(place, stream) == stream for place, stream in places.items()):
                streams.update(places.items())
                group.append(file)
                break
        else:
            groups.append((dict(places.items()), [file]))
    return [group for _, group in groups]
