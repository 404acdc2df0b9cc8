"""Reads logs into each job's steps. They are dated last, because an ad can settle a time."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from stream_svc.adapters.htcondor import log_records, log_times, splitting
from stream_svc.adapters.htcondor.classads import Ad
from stream_svc.adapters.htcondor.log_records import Header, Step
from stream_svc.adapters.htcondor.log_times import Wall
from stream_svc.adapters.htcondor.memory import ENDINGS, Cursor, Memory
from stream_svc.adapters.htcondor.splitting import TextRecord
from stream_svc.adapters.kit.base import Options, Piece, Remarks, Translated
from stream_svc.adapters.kit.local_time import LocalTimes
from stream_svc.errors import BadRecordError
from stream_svc.model.event import MICROS_PER_SECOND, Reject

_ONCE_IN_A_LIFE = ("submitted", *ENDINGS)
_REPEATS_KEPT_SECONDS = 2


@dataclass
class _Part:
    """The steps of one piece, with what is known of their times."""

    source: str
    is_continued: bool
    written_at: int
    jobs: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    walls: list[Wall] = field(default_factory=list)
    utc_times: dict[int, int] = field(default_factory=dict)


class Logs:
    def __init__(self, options: Options, remarks: Remarks, memory: Memory) -> None:
        self._kept, self._remarks, self._memory = options.keep_attributes, remarks, memory
        self._local = LocalTimes(options, remarks)
        self._parts: list[_Part] = []

    def read(self, piece: Piece) -> Iterator[Translated]:
        """Gives only the rejects."""
        part = _Part(piece.source, piece.first_line > 1, piece.written_at // MICROS_PER_SECOND)
        self._parts.append(part)
        for line, record in splitting.log_records(piece):
            if isinstance(record, Reject):
                yield Translated(piece.source, line, record)
                continue
            try:
                self._add(part, line, record)
                self._remarks.understood.add(piece.source)
            except BadRecordError as error:
                yield Translated(piece.source, line, Reject(str(error), _ids_of(record)))

    def undescribed(self) -> set[str]:
        """The jobs just read that lack their attributes, or the final values of them."""
        known = self._memory.open
        return {
            job
            for part in self._parts
            for job, step in zip(part.jobs, part.steps, strict=True)
            if step.event in ENDINGS or job not in known or known[job].queued_at is None
        }

    def earliest_time(self) -> int:
        """Of what was just read, which must be something."""
        parts = [part for part in self._parts if part.steps]
        return min(self._times(part, lambda _: [], count=False)[0] for part in parts)

    def take(self, anchors_of: Callable[[str], list[int]]) -> tuple[dict[str, list[Step]], int]:
        """The steps by job, and the time up to which all logs that gave any are read, or 0."""
        parts, self._parts = self._parts, []
        for part in parts:
            self._date(part, anchors_of)
        parts = sorted((part for part in parts if part.steps), key=lambda p: p.steps[0].time)
        by_job: dict[str, list[Step]] = defaultdict(list)
        for part in parts:
            for job, step in zip(part.jobs, part.steps, strict=True):
                by_job[job].append(step)
        return by_job, min({p.source: p.steps[-1].time for p in parts}.values(), default=0)

    def _add(self, part: _Part, line: int, record: TextRecord | Ad) -> None:
        header = log_records.header_of(record)
        if not self._is_of_use(header):
            return
        wall = log_times.wall_of(header.time)
        ad = log_records.as_ad(header.type, record) if isinstance(record, TextRecord) else record
        if step := log_records.step_of(header.type, ad, self._kept):
            step.source, step.line = part.source, line
            if step.event in ENDINGS and (utc_time := log_records.utc_time_in(ad)):
                part.utc_times[len(part.steps)] = utc_time
            part.jobs.append(f"{header.cluster}.{header.proc}")
            part.steps.append(step)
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

    def _date(self, part: _Part, anchors_of: Callable[[str], list[int]]) -> None:
        logs = self._memory.logs
        times = self._times(part, anchors_of, count=True) if part.steps else []
        cursor = logs.pop(part.source, None)
        if not (cursor and part.is_continued):
            cursor = Cursor()
        logs[part.source] = cursor
        if not times:
            return
        if not (part.walls[0].has_year or part.is_continued):
            self._memory.spans[_fingerprint(part)] = (times[0], times[-1])
        for step, time in zip(part.steps, times, strict=True):
            step.time = time
        repeats = _number_repeats(part, cursor.repeats)
        oldest = times[-1] - _REPEATS_KEPT_SECONDS
        cursor.clock = times[-1]
        cursor.repeats = {key: n for key, n in repeats.items() if int(key.split()[0]) >= oldest}

    def _times(self, part: _Part, anchors_of: Callable[[str], list[int]], count: bool) -> list[int]:
        cursor = self._memory.logs.get(part.source) if part.is_continued else None
        clock = cursor.clock if cursor else None
        by_job = {job: anchors_of(job) for job in set(part.jobs)}
        anchors = [by_job[job] for job in part.jobs]
        for at, time in part.utc_times.items():
            anchors[at] = [time]
        start, written_at, hints = clock, part.written_at, anchors
        if span := self._memory.spans.get(_fingerprint(part)):
            if log_times.could_be(part.walls[-1], span[1]):
                written_at, hints = span[1], [[] for _ in anchors]
            else:  # it has grown since, or this is only its beginning
                start = span[0]
        dated = log_times.with_years(part.walls, hints, start, written_at)
        times, guesses = log_times.instants(dated, anchors, clock, part.written_at, self._local)
        for _ in range(guesses if count else 0):
            self._local.warn_of_a_guess()
        return times


def _number_repeats(part: _Part, repeats: dict[str, int]) -> dict[str, int]:
    """Tells a job's like events of one second apart, but not from their copies.

    Logs that overlap may have been joined into one file. Returns the counts at its end.
    """
    latest: dict[str, Step] = {}
    clock = 0
    for job, step in zip(part.jobs, part.steps, strict=True):
        before = latest.get(job)
        is_told_again = before and (step.event == "submitted" or step.time < before.time - 1)
        if is_told_again or step.time < clock - _REPEATS_KEPT_SECONDS:
            repeats, latest, before, clock = {}, {}, None, 0
        clock = max(clock, step.time)
        if step.event not in ("usage", "described"):
            latest[job] = step
        if before and (before.time, before.event) == (step.time, step.event):
            step.repeat = before.repeat  # a real repeat has another event in between
        elif step.event not in _ONCE_IN_A_LIFE:
            key = f"{step.time} {job} {step.event}"
            step.repeat = repeats.get(key, 0)
            repeats[key] = step.repeat + 1
    return repeats


def _fingerprint(part: _Part) -> str:
    return f"{part.jobs[0]} {part.walls[0].time:%m%d%H%M%S}"


def _ids_of(record: TextRecord | Ad) -> bytes:
    if isinstance(record, TextRecord):
        return splitting.ids_of(record)
    names = ("EventTypeNumber", "Cluster", "Proc", "EventTime")
    return json.dumps({name: (record.text(name) or "")[:40] for name in names}).encode()
