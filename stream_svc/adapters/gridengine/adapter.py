"""Gathers accounting lines by job, and remembers those that a later line may continue."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from stream_svc.adapters.gridengine.meaning import RERUN
from stream_svc.adapters.gridengine.records import Record, harmless_part, is_record, is_title, parse
from stream_svc.adapters.gridengine.runs import Attempt, Part, events_of, neighbours
from stream_svc.adapters.kit.base import Adapter, Item, Options, Piece, Remarks, Translated
from stream_svc.adapters.kit.text import BOM, as_text, numbered_lines
from stream_svc.errors import BadRecordError
from stream_svc.model.event import Reject

_BANNER = b"# DO NOT MODIFY THIS FILE MANUALLY!"
_LINES_TRIED = 50
_JOBS_KEPT, _ATTEMPTS_KEPT, _PARTS_KEPT, _UNDATED_RUNS = 3000, 8, 5000, 1000
_AWAITED = "Grid Engine lines of reruns or parallel tasks await their job's line, in a later file"


class _Undated(msgspec.Struct, array_like=True):
    owner: str | None
    name: str | None
    count: int = 0

    def is_of(self, record: Record) -> bool:
        return (self.owner, self.name) == (record.owner, record.name)


class _Kept(msgspec.Struct, omit_defaults=True):
    """Each by job id, oldest first."""

    attempts: dict[str, list[Attempt]] = {}
    undated: dict[str, _Undated] = {}
    parts: dict[str, list[Part]] = {}


class _Line(NamedTuple):
    source: str
    number: int
    record: Record
    undated_runs: int


class GridEngine(Adapter):
    name = "gridengine"
    formats = ("gridengine",)

    def __init__(self, options: Options, remarks: Remarks, saved: Any = None) -> None:
        super().__init__(options, remarks)
        self._kept = msgspec.convert(saved or {}, _Kept)
        self._lines: dict[str, list[_Line]] = defaultdict(list)
        self._unplaced: dict[str, list[Translated]] = defaultdict(list)
        self._awaiting: set[str] = set()

    @classmethod
    def detect(cls, head: bytes) -> str | None:
        lines = head.removeprefix(BOM).splitlines()[:_LINES_TRIED]
        is_ours = _BANNER in lines[:8] or any(is_record(as_text(line)) for line in lines)
        return "gridengine" if is_ours else None

    def read(self, piece: Piece) -> Iterator[Item]:
        in_title, title = piece.first_line == 1 and not piece.is_message, None
        undated: Counter[str] = Counter()
        for number, text in _texts(piece):
            if isinstance(text, Reject):
                yield Translated(piece.source, number, text)
                continue
            if text.startswith("#"):
                title = None
                continue
            try:
                self._take(piece, number, text, undated)
            except BadRecordError as error:
                refused = Translated(piece.source, number, Reject(str(error), harmless_part(text)))
                if in_title and is_title(text) and not harmless_part(text):
                    title = title or refused
                    continue
                yield refused
            in_title = False
        if in_title and title:
            yield title

    def flush(self) -> Iterator[Item]:
        for job_id in list(self._lines):
            yield from self._events(job_id, self._lines.pop(job_id))
        unplaced, self._unplaced = self._unplaced, defaultdict(list)
        yield from (reject for rejects in unplaced.values() for reject in rejects)

        kept = self._kept
        if waiting := sum(job in kept.undated or job in kept.parts for job in self._awaiting):
            self.remarks.warnings[_AWAITED] += waiting
        self._awaiting.clear()
        kept.attempts = dict(list(kept.attempts.items())[-_JOBS_KEPT:])
        kept.undated = dict(list(kept.undated.items())[-_JOBS_KEPT:])
        excess = sum(map(len, kept.parts.values())) - _PARTS_KEPT
        for job_id in list(kept.parts):
            if excess > 0:
                excess -= len(kept.parts.pop(job_id))

    def save(self) -> Any:
        return msgspec.json.decode(msgspec.json.encode(self._kept)) or None

    def _take(self, piece: Piece, number: int, text: str, seen: Counter[str]) -> None:
        """`seen` counts this piece's undated reruns that no dated line has followed yet."""
        record, kept = parse(text), self._kept
        job_id = record.job_id
        if record.pe_task:
            part = Part(record.started, record.pe_task, record.host or "", record.cpu_seconds)
            if record.started:
                kept.parts.setdefault(job_id, []).append(part)
                self._awaiting.add(job_id)
        elif record.submitted or record.started or record.ended:
            runs = kept.undated.pop(job_id, None)
            count = runs.count if runs and runs.is_of(record) else 0
            self._lines[job_id].append(_Line(piece.source, number, record, count))
            self._unplaced.pop(job_id, None)  # only a failed attempt to start it
            del seen[job_id]
        elif record.failed in RERUN:
            runs = kept.undated.setdefault(job_id, _Undated(record.owner, record.name))
            seen[job_id] += 1
            # Such lines are all alike, and a file that is read from its start may repeat them.
            is_new = piece.first_line > 1 or piece.is_message or seen[job_id] > runs.count
            runs.count = min(runs.count + is_new, _UNDATED_RUNS)
            self._awaiting.add(job_id)
        else:
            reason = f"job {job_id} cannot be dated: all its times are 0 (failed {record.failed})"
            refused = Reject(reason, harmless_part(text))
            self._unplaced[job_id].append(Translated(piece.source, number, refused))
            return
        self.remarks.understood.add(piece.source)

    def _events(self, job_id: str, lines: list[_Line]) -> Iterator[Item]:
        kept = self._kept
        by_key = {attempt.key: attempt for attempt in kept.attempts.pop(job_id, ())}
        line_of = {}
        for line in lines:
            attempt = Attempt.of(line.record)
            attempt = by_key.setdefault(attempt.key, attempt)
            attempt.undated_runs = max(attempt.undated_runs, line.undated_runs)
            line_of[attempt.key] = line
        attempts = [by_key[key] for key in sorted(by_key)]
        last, runs = attempts[-1], kept.undated.get(job_id)
        if runs and not last.failed and runs.is_of(lines[-1].record):  # the files were out of order
            last.undated_runs = max(last.undated_runs, kept.undated.pop(job_id).count)

        parts = sorted(set(kept.parts.pop(job_id, ())))
        job = {"cluster": self.options.cluster or self.name, "job_id": job_id}
        for before, this, after in neighbours(attempts):
            own = [part for part in parts if part.is_of(this)]
            parts = [part for part in parts if not part.is_of(this)]
            if this.key in line_of:
                source, number, record, _ = line_of[this.key]
                for event in events_of(record, before, this, after, own):
                    yield Translated(source, number, job | event)
        if parts:
            kept.parts[job_id] = parts
        if any(attempt.failed or attempt.undated_runs for attempt in attempts):
            kept.attempts[job_id] = attempts[-_ATTEMPTS_KEPT:]


def _texts(piece: Piece) -> Iterator[tuple[int, str | Reject]]:
    for number, content in numbered_lines(piece, comments=True, delimiters=b":"):
        if isinstance(content, Reject):
            yield number, Reject(content.reason, None)
        else:  # if a lone CR ends the lines, the whole file would pass for its first comment
            texts = filter(None, map(bytes.strip, content.split(b"\r")))
            yield from ((number, as_text(text)) for text in texts)
