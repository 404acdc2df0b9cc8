"""Reads the rejects again, and moves in those that now pass."""

from collections import Counter
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from stream_svc.columnar.arrays import UNKNOWN, Keys, as_ints, with_column
from stream_svc.columnar.hashing import digests
from stream_svc.columnar.segments import among
from stream_svc.corrections.cut import batches_of
from stream_svc.corrections.horizons import micros_of
from stream_svc.corrections.job_index import union
from stream_svc.corrections.recomputing import Recomputation
from stream_svc.lake.import_log import Import, read_imports
from stream_svc.lake.spill import Packed, Spill
from stream_svc.model.tables import EVENTS, REJECTS, TABLES, TEXT
from stream_svc.settings.commands import DecodingSettings
from stream_svc.stream.auxiliary import SourcedRecord, not_in_the_lake, rows_of
from stream_svc.stream.rereading import reread

_POSITION = ("source", "source_partition", "source_offset", "import_id")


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
        imports = {one.id: one for one in await read_imports(cut.store)}
        for date in cut.dates(REJECTS):
            for packed in await (await cut.on(date)).read(REJECTS, self._packed):
                rejects = self._spill.unpack(packed)
                self._spill.release(packed)
                self.counts["read"] += len(rejects)
                for import_id in np.unique(ids := as_ints(rejects["import_id"])).tolist():
                    one = imports.get(import_id) if import_id != UNKNOWN else None
                    await self._read(rejects.filter(ids == import_id), one)

    def remove_admitted(self) -> None:
        """A record stays if its job cannot be replayed, so that it is not lost."""
        refused = union(self._refused)
        for rejects in map(self._spill.unpack, self._passed):
            admitted = rejects.filter(~among(digests(rejects, _POSITION), refused))
            self._changes.remove(REJECTS, admitted)
            self.counts["admitted"] += len(admitted)

    def _packed(self, data: bytes) -> list[Packed]:
        return list(map(self._spill.pack, batches_of(data, REJECTS, REJECTS.schema.names)))

    async def _read(self, rejects: pa.RecordBatch, of_import: Import | None) -> None:
        changes = self._changes
        read = await reread(rejects, self._settings_for(of_import))
        passes = np.ones(len(rejects), np.bool_)
        passes[[*read.reasons, *read.skipped]] = False
        is_expired = as_ints(read.events["time"]) < micros_of(changes.cut.horizon(EVENTS))
        passes[read.origins[is_expired]] = False
        self._passed.append(self._spill.pack(rejects.filter(passes)))

        origins, events = (
            read.origins[passes[read.origins]],
            read.events.filter(passes[read.origins]),
        )
        formats = {file.path: file.format for file in of_import.files} if of_import else {}
        of_rows = pa.array(map(formats.get, events["source"].to_pylist()), TEXT)
        events = with_column(events, "import_id", rejects["import_id"].take(origins))
        self._new.add(with_column(events, "source_format", of_rows))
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

    def _settings_for(self, of_import: Import | None) -> DecodingSettings:
        """An import's other records were read for its own cluster and zone."""
        then = of_import.settings if of_import else {}
        update: dict[str, object] = {"cluster": then["cluster"]} if "cluster" in then else {}
        update |= {"timezone": ZoneInfo(then["timezone"])} if "timezone" in then else {}
        return self._settings.model_copy(update=update)
