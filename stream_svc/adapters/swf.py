"""The Standard Workload Format of the Parallel Workloads Archive."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import msgspec

from stream_svc.adapters.kit.base import Adapter, Item, Options, Piece, Remarks, Translated
from stream_svc.adapters.kit.records import skip_title
from stream_svc.adapters.kit.state import SavedState, keep_latest
from stream_svc.adapters.kit.text import BOM, as_text, numbered_texts
from stream_svc.adapters.kit.units import KIB
from stream_svc.adapters.kit.values import MOST_UNITS, amount, instant, labels, whole, word
from stream_svc.codecs.lenient import Event
from stream_svc.model.event import MICROS_PER_SECOND, Reject

_HEADER = re.compile(r";\s*(UnixStartTime|Computer|Installation|MaxJobs|MaxProcs)\s*:\s*(.*)")
_JOB = re.compile(r"[0-9]+(?:\s+-?[0-9.]+(?:[eE][-+]?[0-9]+)?){17}")
_STATUSES = ("-1", "0", "1", "2", "3", "4", "5")
_NO_RECORD = Reject("the line is neither a comment that starts with ; nor a job's 18 fields", None)
_UNDATED = "the SWF file has no UnixStartTime, so its times count from 2000-01-01"
_YEAR_2000, _YEAR_1980 = 946_684_800, 315_532_800
_FILES_KEPT = 100
_GOES_ON, _LAST_PARTS = 2, (3, 4)
_ENDINGS: dict[int | None, Event] = {
    0: {"event": "failed", "reason": "error"},
    1: {"event": "succeeded"},
    2: {"event": "preempted"},
    3: {"event": "succeeded"},
    4: {"event": "failed", "reason": "error"},
    5: {"event": "cancelled", "reason": "cancelled"},
}
_UNKNOWN_ENDING = {"event": "succeeded", "reason": "inferred"}


class _Line(NamedTuple):
    """The 18 fields. Times are in seconds, and memory is in KiB for each processor."""

    job: str
    submit: str
    wait: str
    run: str
    processors: str
    cpu_time: str
    memory: str
    asked_processors: str
    asked_time: str
    asked_memory: str
    status: str
    user: str
    group: str
    executable: str
    queue: str
    partition: str
    preceding_job: str
    think_time: str

    @property
    def is_part(self) -> bool:
        return whole(self.status) in (_GOES_ON, *_LAST_PARTS)


class _File(msgspec.Struct):
    header: dict[str, str] = {}
    job: str = ""
    """The last one, whose other lines may follow."""
    ran_until: float | None = None
    """When its last part stopped; None if it has ended."""


class AdapterState(SavedState):
    files: dict[str, _File] = msgspec.field(default_factory=dict)


class Swf(Adapter):
    name = "swf"
    formats = ("swf",)

    def __init__(self, options: Options, remarks: Remarks, saved: Any = None) -> None:
        super().__init__(options, remarks)
        self._state = AdapterState.restore(saved)

    @classmethod
    def detect(cls, head: bytes) -> str | None:
        lines = [as_text(line).strip() for line in head.removeprefix(BOM).splitlines()]
        keys = {match[1] for match in map(_HEADER.match, lines) if match}
        rest = [line for line in lines if line and not line.startswith(";")][:20]
        jobs = [line.split() for line in rest if _JOB.fullmatch(line)]
        if "UnixStartTime" in keys or (jobs and keys):
            return "swf"
        # Any table of numbers may have 18 columns, but few have these statuses and unknowns.
        fits = jobs and all(job[10] in _STATUSES and "-1" in job for job in jobs)
        return "swf" if fits and 2 * len(jobs) >= len(rest) else None

    def read(self, piece: Piece) -> Iterator[Item]:
        files = self._state.files
        before = files.pop(piece.source, None)
        file = files[piece.source] = _File() if piece.starts_a_file or not before else before
        keep_latest(files, _FILES_KEPT)
        for job, group in groupby(self._lines(piece, file), key=_job_of):
            if job is None:
                yield from (piece.reject(n, no.reason) for n, no in group if isinstance(no, Reject))
            else:
                lines = [(n, line) for n, line in group if isinstance(line, _Line)]
                yield from self._job(piece, file, lines)

    def save(self) -> Any:
        return self._state.save()

    def _lines(self, piece: Piece, file: _File) -> Iterator[tuple[int, _Line | Reject]]:
        for number, text in skip_title(
            piece, numbered_texts(piece), _is_title, lambda _: _NO_RECORD
        ):
            if isinstance(text, Reject):
                yield number, text
            elif text.startswith(";"):
                if match := _HEADER.match(text):
                    file.header.setdefault(match[1], match[2][:200])
                self.remarks.understood.add(piece.source)
            elif len(values := text.partition(";")[0].split()) < len(_Line._fields):
                reason = f"the line has {len(values)} fields of 18: it is cut off, or no job"
                yield number, Reject(reason, None)
            else:
                yield number, _Line(*values[: len(_Line._fields)])

    def _job(self, piece: Piece, file: _File, lines: list[tuple[int, _Line]]) -> Iterator[Item]:
        """A job that was preempted has a line for each part, and may have one that sums them up."""
        first = lines[0][1]
        if parts := [(number, line) for number, line in lines if line.is_part]:
            if first.job == file.job and file.ran_until is None:
                self.remarks.passed_over["SWF lines of parts of a job that was summed up"] += 1
                return
            if first.is_part or whole(parts[-1][1].status) in _LAST_PARTS:
                lines = parts
            else:
                lines = lines[:1]
        if first.job != file.job:
            file.job, file.ran_until = first.job[:100], None
        names = filter(None, map(file.header.get, ("Computer", "Installation")))
        cluster = self.options.cluster or " at ".join(names) or self.name
        job = {"cluster": cluster, "job_id": first.job}
        for number, line in lines:
            since = file.ran_until or self._submitted(file, first)
            if since is None or whole(line.job) is None:
                reason = "the job's number or its submit time is not set"
                yield piece.reject(number, reason, " ".join(line).encode())
                continue
            events = list(_events(line, since, is_first=file.ran_until is None))
            goes_on = whole(line.status) == _GOES_ON
            file.ran_until = events[-1]["time"] / MICROS_PER_SECOND if goes_on else None
            yield from (Translated(piece.source, number, event | job) for event in events)

    def _submitted(self, file: _File, line: _Line) -> float | None:
        if (seconds := amount(line.submit)) is None:
            return None
        start = amount(next(iter(file.header.get("UnixStartTime", "").split()), None))
        if not start and seconds < _YEAR_1980:
            self.remarks.warnings[_UNDATED] += 1
            start = _YEAR_2000
        return (start or 0) + seconds if instant((start or 0) + seconds) else None


def _events(line: _Line, since: float, *, is_first: bool) -> Iterator[Event]:
    wait, run, status = amount(line.wait, 2**31), amount(line.run, 2**31), whole(line.status)
    cpu = amount(line.processors, MOST_UNITS) or amount(line.asked_processors, MOST_UNITS) or None

    def in_all(each: str, unit: int = 1) -> float | None:
        return None if (value := amount(each)) is None or not cpu else value * cpu * unit

    def at(seconds: float) -> Event:
        return {"time": round((since + seconds) * MICROS_PER_SECOND)}

    carried = {
        "owner": _known(line.user),
        "account": _known(line.group),
        "name": _known(line.executable),
        "queue": _known(line.queue),
        "cpu": cpu,
        "memory_bytes": whole(in_all(line.asked_memory, KIB)) or None,
        "time_limit_seconds": amount(line.asked_time) or None,
        "labels": labels(partition=_known(line.partition), after_job=_known(line.preceding_job)),
    }
    ending = _ENDINGS.get(status, _UNKNOWN_ENDING)
    has_run = run is not None and (run > 0 or ending["event"] != "cancelled")
    # With no wait the start can only be taken for the submission, which would make the wait 0.
    if is_first and (wait is not None or not has_run):
        yield carried | at(0) | {"event": "submitted"}
    if has_run:
        yield carried | at(wait or 0) | {"event": "running"}
        ending = ending | {
            "cpu_seconds_used": in_all(line.cpu_time),
            "memory_used_bytes": whole(in_all(line.memory, KIB)) or None,
        }
    yield ending | at((wait or 0) + (run or 0))


def _known(text: str) -> str | None:
    return None if text.startswith("-1") else word(text)


def _job_of(numbered: tuple[int, _Line | Reject]) -> str | None:
    return None if isinstance(numbered[1], Reject) else numbered[1].job


def _is_title(text: str) -> bool:
    return not text.startswith(";") and not re.match(r"[0-9]+\s+-?[0-9]", text)
