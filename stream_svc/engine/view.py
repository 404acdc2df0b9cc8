"""The one way to read job state from outside the engine, whether it is live or stored."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.columnar.arrays import (
    UNKNOWN,
    Ints,
    Keys,
    Mask,
    as_ints,
    as_mask,
    concat,
    empty_batch,
    pick,
    take,
    with_column,
)
from stream_svc.columnar.coded import Coded
from stream_svc.columnar.segments import among, is_last
from stream_svc.columnar.sizes import BATCH_BYTES
from stream_svc.engine.amendments import NO_JOBS, fitting
from stream_svc.engine.identity import job_keys
from stream_svc.engine.rules import IS_OPEN, STATE_NAMES
from stream_svc.engine.state.blocks import Block, look_up
from stream_svc.engine.state.keyed_rows import open_and_rest
from stream_svc.engine.state.stored_blocks import needed_fields, stored_columns
from stream_svc.engine.state.tables import JOB, JobTable
from stream_svc.model.frame import Frame
from stream_svc.model.lifecycle import State

_PART_ROWS = 2**16
_OF_A_MEMBER = [
    *("key", "job_key", "cluster", "job_set", "job_id", "task_id"),
    *("state", "last_time", "run_micros"),
]
_NO_MEMBERS = empty_batch(JOB).select(_OF_A_MEMBER)
_ON_THIS_THREAD = pa.ipc.IpcReadOptions(use_threads=False)


class StateView:
    """A stream's open and recently ended jobs and tasks, as of one instant.

    It never changes, so any thread may read it without a lock.
    """

    SCHEMA = JOB

    def __init__(
        self, open_blocks: Iterable[Block] = (), ended_blocks: Iterable[Block] = ()
    ) -> None:
        self._open, self._ended = open_blocks, ended_blocks

    @classmethod
    def of_files(cls, files: list[bytes], only: Keys | None = None) -> "StateView":
        """The state in a stream's files of the part `jobs`, oldest first, or only some keys of it.

        The files are decoded one batch at a time, whenever the view is read.
        """
        batches = [batch for data in files for batch in _columns(data, "state")]
        if not batches:
            return cls()
        keys, states = (np.concatenate([b[name] for b in batches]) for name in ("key", "state"))
        current = np.ones(len(keys), np.bool_) if only is None else np.isin(keys, only)
        current[current] = is_last(keys[current])
        ends, is_open = np.cumsum([len(batch["key"]) for batch in batches]), IS_OPEN[states]
        return cls(*(_InFiles(files, np.split(current & m, ends)) for m in (is_open, ~is_open)))

    @property
    def open_count(self) -> int:
        """The number of open jobs and tasks."""
        return sum(block.alive_count for block in self._open)

    @property
    def open_bytes(self) -> int:
        return int(sum(block.alive_count * block.row_bytes for block in self._open))

    def last_heard(self) -> Ints:
        """When the latest event of each open job or task arrived, in no order."""
        heard = (block.column("heard_at")[block.alive] for block in self._open)
        return np.concatenate([np.empty(0, np.int64), *heard])

    def has_ended_before(self, arrival: int) -> bool:
        """Whether it has a job or task whose ending arrived before then."""
        return any((b.alive & (b.column("heard_at") < arrival)).any() for b in self._ended)

    def open_jobs(self, columns: Collection[str]) -> Iterator[Frame]:
        """Those columns of the open jobs, a part at a time. Tasks are left out."""
        for block in self._open:
            wanted = block.alive.copy()
            wanted[block.child_rows] = False
            yield block.take(np.flatnonzero(wanted), columns)

    def lowest_hashed(self, count: int, columns: Collection[str]) -> Frame:
        """A row for each of that many jobs: its own, or that of a task if only tasks are here.

        The columns must include `key` and `job_key`.
        """
        parts = [NO_JOBS.select(columns)]
        for block in self._blocks():
            known = block.alive & (block.column("state") != State.UNKNOWN)
            tasks = block.child_rows[known[block.child_rows]]
            parents = block.child_parents[known[block.child_rows]]
            one_per_job = tasks[np.flatnonzero(parents[1:] != parents[:-1])[:count] + 1]
            known[block.child_rows] = False
            rows = np.concatenate([np.flatnonzero(known)[:count], tasks[:1], one_per_job])
            parts.append(block.take(rows, columns).lean())
        found = Frame.concat(parts)
        order = np.lexsort((found["key"] != found["job_key"], found["job_key"]))
        _, firsts = np.unique(found["job_key"][order], return_index=True)
        return found.take(order[firsts[:count]])

    def rows_of(
        self, sorted_job_keys: Keys | None, columns: Collection[str] | None = None
    ) -> Iterator[Frame]:
        """Those jobs, or all, with their tasks: open or ended, and a part at a time."""
        for block in self._blocks():
            wanted = block.alive & (block.column("state") != State.UNKNOWN)
            if sorted_job_keys is not None:
                wanted &= among(block.column("job_key"), sorted_job_keys)
            rows = np.flatnonzero(wanted)
            step = int(min(_PART_ROWS, 4 * BATCH_BYTES // block.plain_row_bytes + 1))
            for start in range(0, len(rows), step):
                yield block.take(rows[start : start + step], columns)

    def amended(self, amendments: pa.RecordBatch) -> "StateView":
        """As it will be once its stream has taken them in."""
        if not len(amendments) or not len(rows := fitting(amendments, self._blocks(), UNKNOWN)):
            return self
        (table := JobTable()).put(rows, table.find(rows["key"]))
        pairs = zip((self._open, self._ended), open_and_rest(table.blocks), strict=True)
        return StateView(*(_Amended(old, rows["key"], new) for old, new in pairs))

    def of_jobs(self, rows: pa.RecordBatch, column: str) -> pa.Array:
        """That column of the job that each row's `cluster` and `job_id` name. Null if unknown."""
        keys, place = np.unique(job_keys(rows), return_inverse=True)
        found = look_up(self._blocks(), keys, NO_JOBS)
        return take(found.rows.array(column), found.row_of_key[place])

    def members_of(self, job_sets: Iterable[str]) -> pa.RecordBatch:
        """The jobs and tasks of the sets with these names, in any cluster, with `state` as text.

        A task with no set has its job's.
        """
        names = pa.array(set(job_sets), pa.string())
        named, unnamed_tasks = [_NO_MEMBERS], [_NO_MEMBERS]
        for block in self._blocks():
            job_set: Coded = block.column("job_set")
            known = block.alive & (block.column("state") != State.UNKNOWN)
            is_named = known & pick(as_mask(pc.is_in(job_set.values, names)), job_set.codes, False)
            task_rows = block.child_rows[(known & ~job_set.is_set)[block.child_rows]]
            for found, rows in ((named, np.flatnonzero(is_named)), (unnamed_tasks, task_rows)):
                if len(rows):
                    found.append(block.take(rows, _OF_A_MEMBER).as_batch())
        members, tasks = concat(named), concat(unnamed_tasks)
        inherited = members["job_set"].take(pc.index_in(tasks["job_key"], members["key"]))
        tasks = with_column(tasks, "job_set", inherited).filter(inherited.is_valid())
        members = concat([members, tasks])
        return with_column(members, "state", STATE_NAMES.take(as_ints(members["state"])))

    def _blocks(self) -> Iterator[Block]:
        yield from self._open
        yield from self._ended


def keys_with_id(job_id: str, files: Iterable[bytes]) -> Keys:
    """The keys that have ever had this id or display id, in files of the part `jobs`."""
    found = [np.empty(0, np.uint64)]
    for data in files:
        for batch in _columns(data, "job_id", "labels"):
            ids, labels = batch["job_id"], batch["labels"]
            shown = pc.map_lookup(labels.values, "display_id", "first")
            for texts, codes in ((ids.values, ids.codes), (shown, labels.codes)):
                found.append(batch["key"][pick(as_mask(pc.equal(texts, job_id)), codes, False)])
    return np.concatenate(found)


@dataclass(frozen=True)
class _Amended:
    old: Iterable[Block]
    replaced: Keys
    new: list[Block]

    def __iter__(self) -> Iterator[Block]:
        for block in self.old:
            yield block.without(block.find(self.replaced)[1])
        yield from self.new


@dataclass(frozen=True)
class _InFiles:
    """Blocks that are decoded as they are read. A batch with no wanted row is never decoded."""

    files: list[bytes]
    wanted: list[Mask]
    """For each batch of the files, in order."""

    def __iter__(self) -> Iterator[Block]:
        masks = iter(self.wanted)
        for data in self.files:
            messages = pa.ipc.MessageReader.open_stream(data)
            schema = messages.read_next_message().serialize()
            for message in messages:
                if (wanted := next(masks)).any():
                    # `read_record_batch` would hand each of hundreds of buffers to a thread.
                    alone = b"".join((schema, message.serialize()))
                    stored = pa.ipc.open_stream(alone, options=_ON_THIS_THREAD).read_next_batch()
                    columns = stored_columns(stored)
                    yield Block.of(JOB, columns, unsaved=False).without(~wanted)


def _columns(data: bytes, *names: str) -> Iterator[dict[str, Any]]:
    """Those columns of each batch in a file, and `key`."""
    needed = needed_fields(pa.ipc.open_stream(data).schema, list(names))
    options = pa.ipc.IpcReadOptions(included_fields=needed, use_threads=False)
    return map(stored_columns, pa.ipc.open_stream(data, options=options))
