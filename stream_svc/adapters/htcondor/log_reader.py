"""Reads logs into entries by job. They are dated last, because an ad can settle a time."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from stream_svc.adapters.htcondor import framing, log_records, log_times
from stream_svc.adapters.htcondor.classads import Ad
from stream_svc.adapters.htcondor.framing import TextRecord
from stream_svc.adapters.htcondor.log_records import Header, LogEvent
from stream_svc.adapters.htcondor.log_times import WallTime
from stream_svc.adapters.htcondor.state import AdapterState, LogCursor
from stream_svc.adapters.kit.base import ENDINGS, Options, Piece, Remarks, Translated
from stream_svc.adapters.kit.local_time import LocalTimes
from stream_svc.errors import BadRecordError
from stream_svc.model.event import MICROS_PER_SECOND, Reject

_ONCE_PER_JOB = ("submitted", *ENDINGS)
_REPEATS_KEPT_SECONDS = 2


@dataclass
class _ParsedPiece:
    """The entries of one piece, with what is known of their times."""

    source: str
    is_continued: bool
    written_at: int
    jobs: list[str] = field(default_factory=list)
    entries: list[LogEvent] = field(default_factory=list)
    walls: list[WallTime] = field(default_factory=list)
    utc_times: dict[int, int] = field(default_factory=dict)


class LogReader:
    def __init__(self, options: Options, remarks: Remarks, state: AdapterState) -> None:
        self._kept, self._remarks, self._state = options.keep_attributes, remarks, state
        self._local = LocalTimes(options, remarks)
        self._parts: list[_ParsedPiece] = []

    def read(self, piece: Piece) -> Iterator[Translated]:
        """Yield only the rejects. The entries are kept for `take`."""
        part = _ParsedPiece(
            piece.source, piece.first_line > 1, piece.written_at // MICROS_PER_SECOND
        )
        self._parts.append(part)
        for line, record in framing.log_records(piece):
            if isinstance(record, Reject):
                yield Translated(piece.source, line, record)
                continue
            try:
                self._add(part, line, record)
                self._remarks.understood.add(piece.source)
            except BadRecordError as error:
                yield piece.reject(line, str(error), _ids_of(record))

    def undescribed(self) -> set[str]:
        """The jobs just read that lack their attributes, or the final values of them."""
        known = self._state.open
        return {
            job
            for part in self._parts
            for job, entry in zip(part.jobs, part.entries, strict=True)
            if entry.event in ENDINGS or job not in known or known[job].queued_at is None
        }

    def earliest_time(self) -> int:
        """The first time in what was just read, which must not be empty."""
        parts = [part for part in self._parts if part.entries]
        return min(self._times(part, lambda _: [], count=False)[0] for part in parts)

    def take(self, anchors_of: Callable[[str], list[int]]) -> tuple[dict[str, list[LogEvent]], int]:
        """The entries by job, and the time up to which all logs that gave any are read, or 0."""
        parts, self._parts = self._parts, []
        for part in parts:
            self._date(part, anchors_of)
        parts = sorted((part for part in parts if part.entries), key=lambda p: p.entries[0].time)
        by_job: dict[str, list[LogEvent]] = defaultdict(list)
        for part in parts:
            for job, entry in zip(part.jobs, part.entries, strict=True):
                by_job[job].append(entry)
        return by_job, min({p.source: p.entries[-1].time for p in parts}.values(), default=0)

    def _add(self, part: _ParsedPiece, line: int, record: TextRecord | Ad) -> None:
        header = log_records.header_of(record)
        if not self._is_of_use(header):
            return
        wall = log_times.wall_of(header.time)
        ad = log_records.as_ad(header.type, record) if isinstance(record, TextRecord) else record
        if entry := log_records.entry_of(header.type, ad, self._kept):
            entry.source, entry.line = part.source, line
            if entry.event in ENDINGS and (utc_time := log_records.utc_time_in(ad)):
                part.utc_times[len(part.entries)] = utc_time
            part.jobs.append(f"{header.cluster}.{header.proc}")
            part.entries.append(entry)
            part.walls.append(wall)

    def _is_of_use(self, header: Header) -> bool:
        if header.type > log_records.LAST_KNOWN_TYPE:
            number = f"{header.type:03}" if header.type < 200 else "above 199"
            self._remarks.passed_over[f"HTCondor event type {number}"] += 1
        elif header.is_no_op:
            self._remarks.passed_over["events of a DAG's no-op nodes"] += 1
        elif header.type in log_records.USED_TYPES:
            if header.cluster is None or header.proc is None or header.cluster < 0:
                raise BadRecordError("the event names no job: it needs Cluster and Proc")
            return header.proc >= 0
        return False

    def _date(self, part: _ParsedPiece, anchors_of: Callable[[str], list[int]]) -> None:
        logs = self._state.logs
        times = self._times(part, anchors_of, count=True) if part.entries else []
        cursor = logs.pop(part.source, None)
        if not (cursor and part.is_continued):
            cursor = LogCursor()
        logs[part.source] = cursor
        if not times:
            return
        if not (part.walls[0].has_year or part.is_continued):
            self._state.spans[_fingerprint(part)] = (times[0], times[-1])
        for entry, time in zip(part.entries, times, strict=True):
            entry.time = time
        repeats = _number_repeats(part, cursor.repeats)
        oldest = times[-1] - _REPEATS_KEPT_SECONDS
        cursor.clock = times[-1]
        cursor.repeats = {key: n for key, n in repeats.items() if int(key.split()[0]) >= oldest}

    def _times(
        self, part: _ParsedPiece, anchors_of: Callable[[str], list[int]], count: bool
    ) -> list[int]:
        cursor = self._state.logs.get(part.source) if part.is_continued else None
        clock = cursor.clock if cursor else None

        def anchors(at: int) -> list[int]:
            return [part.utc_times[at]] if at in part.utc_times else anchors_of(part.jobs[at])

        hints: log_times.Anchors
        start, written_at, hints = clock, part.written_at, anchors
        if span := self._state.spans.get(_fingerprint(part)):
            if log_times.could_be(part.walls[-1], span[1]):
                written_at, hints = span[1], lambda _: []
            else:  # it has grown since, or this is only its beginning
                start = span[0]
        dated = log_times.with_years(part.walls, hints, start, written_at)
        times, guesses = log_times.instants(dated, anchors, clock, part.written_at, self._local)
        for _ in range(guesses if count else 0):
            self._local.warn_of_a_guess()
        return times


def _number_repeats(part: _ParsedPiece, repeats: dict[str, int]) -> dict[str, int]:
    """Number a job's like events within one second, giving copies the same number.

    Logs that overlap may have been joined into one file. Returns the counts at its end.
    """
    latest: dict[str, LogEvent] = {}
    clock = 0
    for job, entry in zip(part.jobs, part.entries, strict=True):
        before = latest.get(job)
        is_a_copy = before and (entry.event == "submitted" or entry.time < before.time - 1)
        if is_a_copy or entry.time < clock - _REPEATS_KEPT_SECONDS:
            repeats, latest, before, clock = {}, {}, None, 0
        clock = max(clock, entry.time)
        if entry.event not in ("usage", "described"):
            latest[job] = entry
        if before and (before.time, before.event) == (entry.time, entry.event):
            entry.repeat = before.repeat  # a real repeat has another event in between
        elif entry.event not in _ONCE_PER_JOB:
            key = f"{entry.time} {job} {entry.event}"
            entry.repeat = repeats.get(key, 0)
            repeats[key] = entry.repeat + 1
    return repeats


def _fingerprint(part: _ParsedPiece) -> str:
    return f"{part.jobs[0]} {part.walls[0].time:%m%d%H%M%S}"


def _ids_of(record: TextRecord | Ad) -> bytes:
    if isinstance(record, TextRecord):
        return framing.ids_of(record)
    names = ("EventTypeNumber", "Cluster", "Proc", "EventTime")
    return json.dumps({name: (record.text(name) or "")[:40] for name in names}).encode()
