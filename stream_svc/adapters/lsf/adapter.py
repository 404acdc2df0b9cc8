"""Gathers the records' events by job, and emits them at each flush."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Any

from stream_svc.adapters.kit.base import Adapter, Item, Options, Piece, Remarks
from stream_svc.adapters.kit.records import skip_title
from stream_svc.adapters.kit.runs import Told, as_one_job
from stream_svc.adapters.kit.text import first_lines, numbered_texts
from stream_svc.adapters.lsf.builder import events_of, in_turn
from stream_svc.adapters.lsf.records import START, TYPES, parse
from stream_svc.errors import BadRecordError
from stream_svc.model.event import MAX_RECORD_BYTES, Reject

_NO_RECORD = Reject('the line does not start like `"JOB_FINISH" "10.1" 1700000000`', None)
_OF_LSB_ACCT = (*TYPES, "EVENT_ADRSV_FINISH")


class Lsf(Adapter):
    name = "lsf"
    formats = ("lsf",)

    def __init__(self, options: Options, remarks: Remarks, saved: Any = None) -> None:
        super().__init__(options, remarks)
        self._records: dict[str, list[list[Told]]] = defaultdict(list)

    @classmethod
    def detect(cls, head: bytes) -> str | None:
        starts = filter(None, map(START.match, map(str.strip, first_lines(head))))
        return "lsf" if any(start[1] in _OF_LSB_ACCT for start in starts) else None

    def read(self, piece: Piece) -> Iterator[Item]:
        for number, text in skip_title(piece, _records(piece), _is_title, lambda _: _NO_RECORD):
            if isinstance(text, Reject):
                yield piece.reject(number, text.reason)
            elif not (start := START.match(text)):
                yield piece.reject(number, _NO_RECORD.reason)
            elif (kind := start[1]) not in TYPES:
                self.remarks.passed_over[f"LSF records of type {kind}"] += 1
                self.remarks.understood.add(piece.source)
            else:
                try:
                    for job_id, events in events_of(kind, parse(kind, text), self.remarks):
                        told = [Told(piece.source, number, event) for event in events]
                        self._records[job_id].append(told)
                    self.remarks.understood.add(piece.source)
                except BadRecordError as error:  # only numbers come before the user's strings
                    yield piece.reject(number, str(error), '"'.join(text.split('"')[:5]).encode())

    def whole_records(self, format: str, data: bytes) -> int:
        size = super().whole_records(format, data)
        last = data.rfind(b'\n"JOB_', 0, size) + 1
        return last if data.count(b'"', last, size) % 2 else size

    def flush(self) -> Iterator[Item]:
        for job_id in list(self._records):
            records = sorted(self._records.pop(job_id), key=lambda told: told[-1].event["time"])
            told = list(chain.from_iterable(records))
            places = in_turn([one.event for one in told])
            yield from as_one_job(self.cluster, job_id, (told[place] for place in places))


def _is_title(text: str) -> bool:
    return not text.startswith('"')


def _records(piece: Piece) -> Iterator[tuple[int, str | Reject]]:
    """A command can hold line ends, so a record goes on while one of its strings is open."""
    first, lines, size = 0, list[str](), 0
    for number, text in numbered_texts(piece):
        if lines and (isinstance(text, Reject) or START.match(text) or size > MAX_RECORD_BYTES):
            yield first, "\n".join(lines)
            lines = []
        if isinstance(text, Reject):
            yield number, text
        elif lines:
            lines.append(text)
            size += len(text)
            if text.count('"') % 2:
                yield first, "\n".join(lines)
                lines = []
        elif text.count('"') % 2 and START.match(text):
            first, lines, size = number, [text], len(text)
        else:
            yield number, text
    if lines:
        yield first, "\n".join(lines)
