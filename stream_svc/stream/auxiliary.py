"""The rows and identities of auxiliary records: job sets' declarations and pools' snapshots."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import asdict
from xxhash import xxh3_64_intdigest

from stream_svc.codecs.wire import encode_auxiliary
from stream_svc.columnar.arrays import Keys
from stream_svc.lake.encoding import date_text, days_of
from stream_svc.lake.store import Store
from stream_svc.lake.table_reader import read_rows
from stream_svc.model.auxiliary import AuxiliaryRecord, Declaration
from stream_svc.model.tables import JOB_SETS, SLOTS, Table


class SourcedRecord(NamedTuple):
    """An auxiliary record, and where it was read."""

    record: AuxiliaryRecord
    source: str
    source_partition: int | None
    source_offset: int
    import_id: int | None = None


def identities(sourced: list[SourcedRecord]) -> Keys:
    """Hash the records, to find duplicates. The lake stores these among the events' hashes."""
    return np.array([xxh3_64_intdigest(_identity(one.record)) for one in sourced], np.uint64)


def rows_of(sourced: list[SourcedRecord]) -> dict[str, pa.RecordBatch]:
    rows: dict[Table, list[dict[str, object]]] = {JOB_SETS: [], SLOTS: []}
    for one in sourced:
        shared = asdict(one.record) | one._asdict()
        if isinstance(one.record, Declaration):
            rows[JOB_SETS].append(shared)
        else:
            rows[SLOTS] += [shared | asdict(slot) for slot in one.record.slots or ()]
    return {t.name: pa.RecordBatch.from_pylist(some, t.schema) for t, some in rows.items()}


async def not_in_the_lake(store: Store, sourced: list[SourcedRecord]) -> list[SourcedRecord]:
    if not sourced:
        return []
    days = days_of(np.array([one.record.time for one in sourced]))
    wanted = set(map(date_text, days.tolist())).__contains__
    stored: set[bytes] = set()
    async for rows in read_rows(store, JOB_SETS, list(Declaration.__struct_fields__), wanted):
        stored.update(_identity(Declaration(**row)) for row in _plain(rows))
    async for rows in read_rows(store, SLOTS, ["cluster", "time"], wanted):
        snapshots = pa.table(rows).group_by(["cluster", "time"], use_threads=False).aggregate([])
        stored.update(_of_a_snapshot(**row) for row in _plain(snapshots))
    return [one for one in sourced if _identity(one.record) not in stored]


def _identity(record: AuxiliaryRecord) -> bytes:
    if isinstance(record, Declaration):
        return encode_auxiliary(record)
    return _of_a_snapshot(record.cluster, record.time) + b" of jobs" * (not record.slots)


def _of_a_snapshot(cluster: str, time: int) -> bytes:
    return f"{cluster} {time}".encode()


def _plain(rows: pa.RecordBatch | pa.Table) -> list[dict[str, Any]]:
    types = [(f.name, pa.int64() if pa.types.is_timestamp(f.type) else f.type) for f in rows.schema]
    plain: list[dict[str, Any]] = rows.cast(pa.schema(types)).to_pylist()
    return plain
