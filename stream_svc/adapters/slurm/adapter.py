"""Chooses the reader for each piece, and emits the jobs' events at each flush."""

import re
from collections.abc import Iterator
from typing import Any

from stream_svc.adapters.kit.base import Adapter, Item, Options, Piece, Poll, Remarks
from stream_svc.adapters.kit.text import BOM
from stream_svc.adapters.slurm import jobcomp
from stream_svc.adapters.slurm.hostlist import bytes_that_expand_to
from stream_svc.adapters.slurm.json_documents import (
    DocumentReader,
    format_of_document,
    whole_documents,
)
from stream_svc.adapters.slurm.merger import JobMerger
from stream_svc.adapters.slurm.polling import Poller
from stream_svc.adapters.slurm.pool import SnapshotBuilder, no_jobs
from stream_svc.adapters.slurm.record_buffer import RecordBuffer
from stream_svc.adapters.slurm.records import Origin
from stream_svc.adapters.slurm.sacct import SacctReader
from stream_svc.adapters.slurm.sacct_json import row_of_job
from stream_svc.adapters.slurm.sacct_layout import Layout, is_table, whole_jobs
from stream_svc.adapters.slurm.state import AdapterState
from stream_svc.model.event import Reject

_HEAD_BYTES = 65536
_HOST_BYTES_IN_A_ROUND = 16 * 2**20


class Slurm(Adapter):
    name = "slurm"
    formats = ("slurm-sacct", "slurm-jobcomp", "slurm-squeue", "slurm-sinfo")

    def __init__(self, options: Options, remarks: Remarks, saved: Any = None) -> None:
        super().__init__(options, remarks)
        self._state = AdapterState.restore(saved)
        self._buffer = RecordBuffer(options, remarks)
        self._poller = Poller(self._state, options, remarks)
        self._pools: list[SnapshotBuilder] = []

    @classmethod
    def detect(cls, head: bytes) -> str | None:
        text = _head(head)
        if jobcomp.IS_TEXT.search(text):
            return "slurm-jobcomp"
        if _is_json(text):
            is_jobcomp = jobcomp.IS_JSON.search(text) and jobcomp.JSON_ID.search(text)
            return "slurm-jobcomp" if is_jobcomp else format_of_document(text)
        return "slurm-sacct" if is_table(text) else None

    def read(self, piece: Piece) -> Iterator[Item]:
        self._state.is_live |= piece.is_message or piece.first_line > 1
        head = _head(piece.stream.peek(_HEAD_BYTES))
        if piece.format == "slurm-jobcomp":
            yield from self._read_jobcomp(piece, head)
        elif piece.format != "slurm-sacct" or _is_json(head):
            yield from self._read_documents(piece)
        else:
            yield from self._read_table(piece)
        if not piece.is_message:
            yield from self._buffer.parse_rows()

    def whole_records(self, format: str, data: bytes) -> int:
        if format == "slurm-jobcomp":
            return super().whole_records(format, data)
        if format != "slurm-sacct" or _is_json(_head(data)):
            return whole_documents(data)
        latest = next(reversed(self._state.layouts.values()), None)
        return whole_jobs(data, Layout(*latest) if latest else None)

    def bytes_for_one_round(self, data: bytes) -> int:
        return bytes_that_expand_to(_HOST_BYTES_IN_A_ROUND, data)

    def poll(self, now: int) -> Poll:
        return self._poller.poll(now, self._buffer)

    @property
    def wants_poll(self) -> bool:
        return self._buffer.may_have_reruns and not self._poller.has_polled_since_flush

    def flush(self) -> Iterator[Item]:
        yield from self._buffer.parse_rows()
        buffer, self._buffer = self._buffer, RecordBuffer(self.options, self.remarks)
        yield from JobMerger(buffer, self._state, self._poller.take_queue(), self.remarks).events()
        pools, self._pools = self._pools, []
        yield from (pool.snapshot(self.options.cluster) for pool in pools)

    def save(self) -> Any:
        self._state.prune()
        return self._state.save()

    def _read_table(self, piece: Piece) -> Iterator[Item]:
        earlier = self._state.layouts.pop(piece.source, None)
        layout = Layout(*earlier) if earlier and piece.first_line > 1 else None
        reader = SacctReader(piece, layout, self.options, self.remarks)
        yield from self._buffer.add_table(piece.source, reader)
        if reader.layout:
            self._state.layouts[piece.source] = reader.layout.names, reader.layout.delimiter

    def _read_jobcomp(self, piece: Piece, head: str) -> Iterator[Item]:
        is_json = _is_json(head) and not jobcomp.IS_TEXT.search(head)
        read = jobcomp.read_json if is_json or piece.is_message else jobcomp.read_text
        for line, row in read(piece, self.options.keep_attributes):
            if isinstance(row, Reject):
                yield piece.reject(line, row.reason, row.payload)
            else:
                self._state.has_jobcomp = True
                yield from self._buffer.add_row(piece.source, Origin.JOBCOMP, line, row)

    def _read_documents(self, piece: Piece) -> Iterator[Item]:
        documents, pool = DocumentReader(piece), SnapshotBuilder(piece.source, piece.written_at)
        for name, line, entry, problem in documents.entries():
            if problem or not isinstance(entry, dict):
                # With no payload, because an entry can hold the job's script.
                yield piece.reject(line, problem or f"an entry of {name} is not an object")
            elif name != "jobs":
                pool.add_nodes(entry)
            elif "job_state" in entry:
                pool.add_job(entry)
            else:
                row = row_of_job(entry) | jobcomp.kept_fields(entry, self.options.keep_attributes)
                yield from self._buffer.add_row(piece.source, Origin.SACCT_JSON, line, row)
        if documents.error:
            reason = f"the command that wrote this failed: {documents.error}"
            yield piece.reject(piece.first_line, reason)
        elif not documents.has_list and piece.first_line == 1 and documents.envelope.strip():
            reason = "not the --json output of sacct, squeue or sinfo: it lists no jobs or nodes"
            yield piece.reject(1, reason)
        elif piece.format == "slurm-squeue" and pool.jobs is None and documents.envelope:
            pool.jobs = no_jobs()
        if pool.jobs is not None or pool.slots is not None:
            pool.read_envelope(documents.envelope)
            if not (self._pools and self._pools[-1].absorb(pool)):
                self._pools.append(pool)


def _head(data: bytes) -> str:
    return data[:_HEAD_BYTES].removeprefix(BOM).decode("latin-1")


def _is_json(head: str) -> bool:
    """Whether the text is JSON, perhaps below a prompt or a title."""
    return bool(re.search(r'(?m)^[ \t[]*\{\s*(?:"[^"\n]*"\s*:|\Z)', head))
