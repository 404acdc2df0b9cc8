"""Reads the rejects again, and moves in those that now pass."""

from collections import Counter, defaultdict
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from stream_svc.columnar.arrays import Keys, as_ints, with_column
from stream_svc.columnar.hashing import digests
from stream_svc.columnar.segments import among
from stream_svc.corrections.cut import batches_of
from stream_svc.corrections.horizons import micros_of
from stream_svc.corrections.job_index import union
from stream_svc.corrections.recomputing import Recomputation
from stream_svc.lake.import_log import Import, ImportedFile, read_imports
from stream_svc.lake.spill import Packed, Spill
from stream_svc.model.tables import EVENTS, REJECTS, TABLES, TEXT
from stream_svc.settings.commands import DecodingSettings
from stream_svc.stream.auxiliary import SourcedRecord, not_in_the_lake, rows_of
from stream_svc.stream.rereading import reread

_POSITION = ("source", "source_partition", "source_offset", "import_id")
_FILE = ("import_id", "source")


class _Reading(NamedTuple):
    """How an import has read a file."""

    cluster: str | None
    timezone: str | None
    format: str
    has_events: bool


class Readmission:
    """Call `read` before the recomputation runs, and `remove_admitted` after it."""

    def __init__(self, recomputation: Recomputation, settings: DecodingSettings) -> None:
        self._new, self._changes, self._settings = (
            recomputation.new,
            recomputation.changes,
            settings,
        )
        self._spill, self._passed = Spill(), list[Packed]()
        self._refused: list[Keys] = []
        recomputation.on_left_alone = lambda events: self._refused.append(
            digests(events, _POSITION)
        )
        self.counts: Counter[str] = Counter()
        """Of the rejects: `read` and `admitted`."""

    async def read(self) -> None:
        cut = self._changes.cut
        imports = [i for i in await read_imports(cut.store) if i.id not in cut.correction.undone]
        readings = _readings_of(imports)
        for date in cut.dates(REJECTS):
            for packed in await (await cut.on(date)).read(REJECTS, self._packed):
                rejects = self._spill.unpack(packed)
                self._spill.release(packed)
                self.counts["read"] += len(rejects)
                files = zip(*(rejects[name].to_pylist() for name in _FILE), strict=True)
                rows_read_as = defaultdict(list)
                for row, file in enumerate(files):
                    rows_read_as[readings.get(file)].append(row)
                for reading, rows in rows_read_as.items():
                    await self._read(rejects.take(rows), reading)

    def remove_admitted(self) -> None:
        """A record stays if its job cannot be replayed, so that it is not lost."""
        refused = union(self._refused)
        for rejects in map(self._spill.unpack, self._passed):
            admitted = rejects.filter(~among(digests(rejects, _POSITION), refused))
            self._changes.remove(REJECTS, admitted)
            self.counts["admitted"] += len(admitted)

    def _packed(self, data: bytes) -> list[Packed]:
        return list(map(self._spill.pack, batches_of(data, REJECTS, REJECTS.schema.names)))

    async def _read(self, rejects: pa.RecordBatch, reading: _Reading | None) -> None:
        changes = self._changes
        read = await reread(rejects, self._settings_for(reading))
        passes = np.ones(len(rejects), np.bool_)
        passes[[*read.reasons, *read.skipped]] = False
        is_expired = as_ints(read.events["time"]) < micros_of(changes.cut.horizon(EVENTS))
        passes[read.origins[is_expired]] = False
        self._passed.append(self._spill.pack(rejects.filter(passes)))

        origins, events = (
            read.origins[passes[read.origins]],
            read.events.filter(passes[read.origins]),
        )
        of_rows = pa.repeat(pa.scalar(reading and reading.format, TEXT), len(events))
        events = with_column(events, "import_id", rejects["import_id"].take(origins))
        self._new.add(with_column(events, "source_format", of_rows))
        if reading and not reading.has_events and len(events):
            ids = {*changes.summary.readmitted, *events["import_id"].unique().to_pylist()}
            changes.summary = replace(changes.summary, readmitted=tuple(sorted(ids)))
        if len(several := origins[1:][origins[1:] == origins[:-1]]):
            topics = {*changes.summary.fanned_out, *rejects["source"].take(several).to_pylist()}
            changes.summary = replace(changes.summary, fanned_out=tuple(sorted(topics)))

        sourced = [
            SourcedRecord(record, *(rejects[name][row].as_py() for name in _POSITION))
            for row, record in read.auxiliary.items()
            if passes[row]
        ]
        for name, rows in rows_of(await not_in_the_lake(changes.cut.store, sourced)).items():
            changes.add(TABLES[name], rows)

    def _settings_for(self, reading: _Reading | None) -> DecodingSettings:
        """A file's other records were read for a cluster and a zone. If none was, flags decide."""
        if reading is None:
            return self._settings
        then = {
            "cluster": reading.cluster,
            "timezone": reading.timezone and ZoneInfo(reading.timezone),
        }
        given = () if reading.has_events else self._settings.model_fields_set
        update = {name: value for name, value in then.items() if value and name not in given}
        return self._settings.model_copy(update=update)


def _readings_of(imports: list[Import]) -> dict[tuple[int, str], _Reading]:
    """By import and path. A file that gave no events may have given some to another import."""

    def reading(one: Import, file: ImportedFile) -> _Reading:
        settings = one.settings
        return _Reading(
            settings.get("cluster"), settings.get("timezone"), file.format, file.has_events
        )

    files = [(one, file) for one in imports for file in one.files]
    with_events = {file.sha256: reading(one, file) for one, file in files if file.has_events}
    return {(i.id, f.path): with_events.get(f.sha256) or reading(i, f) for i, f in files}
