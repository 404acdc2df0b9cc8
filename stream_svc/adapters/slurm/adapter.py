"""The adapter: chooses the reader for each piece, and tells the jobs at a flush."""

import re
from collections.abc import Generator, Iterator
from typing import Any

from stream_svc.adapters.kit.base import Adapter, Command, Item, Options, Piece, Remarks, Translated
from stream_svc.adapters.kit.text import BOM
from stream_svc.adapters.slurm import jobcomp
from stream_svc.adapters.slurm.backlog import Backlog
from stream_svc.adapters.slurm.documents import Documents, format_of_document, whole_documents
from stream_svc.adapters.slurm.hostlist import bytes_that_expand_to
from stream_svc.adapters.slurm.layout import Layout, is_table, whole_jobs
from stream_svc.adapters.slurm.memory import Memory
from stream_svc.adapters.slurm.polling import Poller
from stream_svc.adapters.slurm.pool import Listing, no_jobs
from stream_svc.adapters.slurm.records import Origin
from stream_svc.adapters.slurm.sacct import Block, Table
from stream_svc.adapters.slurm.sacct_json import row_of_job
from stream_svc.adapters.slurm.telling import tell
from stream_svc.model.event import Reject

_HEAD_BYTES = 65536
_HOST_BYTES_IN_A_ROUND = 16 * 2**20


class Slurm(Adapter):
    name = "slurm"
    formats = ("slurm-sacct", "slurm-jobcomp", "slurm-squeue", "slurm-sinfo")

    def __init__(self, options: Options, remarks: Remarks, saved: Any = None) -> None:
        super().__init__(options, remarks)
        self._memory = Memory.restore(saved)
        self._backlog = Backlog(options, remarks)
        self._poller = Poller(self._memory, options, remarks)
        self._listings: list[Listing] = []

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
        self._memory.is_live |= piece.is_message or piece.first_line > 1
        head = _head(piece.stream.peek(_HEAD_BYTES))
        if piece.format == "slurm-jobcomp":
            yield from self._read_jobcomp(
                piece, _is_json(head) and not jobcomp.IS_TEXT.search(head)
            )
        elif piece.format != "slurm-sacct" or _is_json(head):
            yield from self._read_documents(piece)
        else:
            yield from self._read_table(piece)
        if not piece.is_message:
            yield from self._backlog.parse_rows()

    def whole_records(self, format: str, data: bytes) -> int:
        if format == "slurm-jobcomp":
            return super().whole_records(format, data)
        if format != "slurm-sacct" or _is_json(_head(data)):
            return whole_documents(data)
        latest = next(reversed(self._memory.layouts.values()), None)
        return whole_jobs(data, Layout(*latest) if latest else None)

    def bytes_for_one_round(self, data: bytes) -> int:
        return bytes_that_expand_to(_HOST_BYTES_IN_A_ROUND, data)

    def poll(self, now: int) -> Generator[Command | Item, bytes, None]:
        return self._poller.poll(now, self._backlog)

    @property
    def wants_poll(self) -> bool:
        return self._backlog.may_have_reruns and not self._poller.has_polled_since_flush

    def flush(self) -> Iterator[Item]:
        yield from self._backlog.parse_rows()
        backlog, self._backlog = self._backlog, Backlog(self.options, self.remarks)
        yield from tell(backlog, self._memory, self._poller.take_queue())
        listings, self._listings = self._listings, []
        yield from (listing.snapshot(self.options.cluster) for listing in listings)

    def save(self) -> Any:
        self._memory.prune()
        return self._memory.saved()

    def _read_table(self, piece: Piece) -> Iterator[Item]:
        earlier = self._memory.layouts.pop(piece.source, None)
        layout = Layout(*earlier) if earlier and piece.first_line > 1 else None
        table = Table(piece, layout, self.options, self.remarks)
        for found in table.read():
            if isinstance(found, Block):
                yield from self._backlog.add_block(piece.source, Origin.SACCT, found)
            else:
                yield found
        if table.layout:
            self._memory.layouts[piece.source] = table.layout.names, table.layout.delimiter

    def _read_jobcomp(self, piece: Piece, is_json: bool) -> Iterator[Item]:
        read = jobcomp.read_json if is_json or piece.is_message else jobcomp.read_text
        for line, row in read(piece, self.options.keep_attributes):
            if isinstance(row, Reject):
                yield Translated(piece.source, line, row)
            else:
                self._memory.has_jobcomp = True
                yield from self._backlog.add_row(piece.source, Origin.JOBCOMP, line, row)

    def _read_documents(self, piece: Piece) -> Iterator[Item]:
        documents, listing = Documents(piece), Listing(piece.source, piece.written_at)
        for name, line, entry, problem in documents.entries():
            if problem or not isinstance(entry, dict):
                # With no payload, because an entry can hold the job's script.
                refused = Reject(problem or f"an entry of {name} is not an object", None)
                yield Translated(piece.source, line, refused)
            elif name != "jobs":
                listing.add_nodes(entry)
            elif "job_state" in entry:
                listing.add_job(entry)
            else:
                row = row_of_job(entry) | jobcomp.kept_fields(entry, self.options.keep_attributes)
                yield from self._backlog.add_row(piece.source, Origin.SACCT_JSON, line, row)
        if documents.error:
            reason = f"the command that wrote this failed: {documents.error}"
            yield Translated(piece.source, piece.first_line, Reject(reason, None))
        elif not documents.has_list and piece.first_line == 1 and documents.envelope.strip():
            reason = "not the --json output of sacct, squeue or sinfo: it lists no jobs or nodes"
            yield Translated(piece.source, 1, Reject(reason, None))
        elif piece.format == "slurm-squeue" and listing.jobs is None and documents.envelope:
            listing.jobs = no_jobs()
        if listing.jobs is not None or listing.slots is not None:
            listing.read_envelope(documents.envelope)
            if not (self._listings and self._listings[-1].absorb(listing)):
                self._listings.append(listing)


def _head(data: bytes) -> str:
    return data[:_HEAD_BYTES].removeprefix(BOM).decode("latin-1")


def _is_json(head: str) -> bool:
    """A prompt or a title may be above it."""
    return bool(re.search(r'(?m)^[ \t[]*\{\s*(?:"[^"\n]*"\s*:|\Z)', head))
