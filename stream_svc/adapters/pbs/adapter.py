"""Gathers the log's records by job, and emits the jobs' events at each flush."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from operator import attrgetter
from typing import Any

import msgspec

from stream_svc.adapters.kit.base import Adapter, Item, Options, Piece, Remarks
from stream_svc.adapters.kit.records import skip_title
from stream_svc.adapters.kit.runs import Told, as_one_job
from stream_svc.adapters.kit.state import SavedState, keep_latest
from stream_svc.adapters.kit.text import first_lines, numbered_texts
from stream_svc.adapters.pbs.builder import DELETION, Dated, events_of, settled
from stream_svc.adapters.pbs.clock import ServerClock, offset_shown_by
from stream_svc.adapters.pbs.records import LINE, NO_RECORD, Record, parse
from stream_svc.errors import BadRecordError
from stream_svc.model.event import MICROS_PER_SECOND, Reject

_OF_A_JOB = "QSERDAMCT"
_PASSED_OVER = (
    dict.fromkeys("zr", "PBS records of suspension, which a job's walltime leaves out")
    | dict.fromkeys("uces", "PBS records of a job's phases, which its E record sums up")
    | dict.fromkeys("UYBFKk", "PBS records of reservations")
)
_RUNNING_KEPT = 20_000
_KILLED_WITHIN = 600 * MICROS_PER_SECOND


class AdapterState(SavedState):
    witness: tuple[datetime, int] | None = None
    """The latest line that showed the server's zone."""
    running: dict[str, bool] = msgspec.field(default_factory=dict)
    """By job id, oldest first."""
    deleted: dict[str, tuple[str, int, dict[str, Any]]] = msgspec.field(default_factory=dict)
    """By job id, the deletions of running jobs whose E record is yet to come."""


class Pbs(Adapter):
    name = "pbs"
    formats = ("pbs",)

    def __init__(self, options: Options, remarks: Remarks, saved: Any = None) -> None:
        super().__init__(options, remarks)
        self._state = AdapterState.restore(saved)
        self._clock = ServerClock(options, remarks)
        self._records: dict[str, list[Dated]] = defaultdict(list)
        self._undated: list[tuple[str, int, Record]] = []
        self._witnesses: list[tuple[datetime, int]] = []
        self._latest = 0

    @classmethod
    def detect(cls, head: bytes) -> str | None:
        return "pbs" if any(map(LINE.fullmatch, map(str.strip, first_lines(head)))) else None

    def read(self, piece: Piece) -> Iterator[Item]:
        refusal = Reject(NO_RECORD, None)
        for number, text in skip_title(piece, numbered_texts(piece), _is_title, lambda _: refusal):
            if isinstance(text, Reject):
                yield piece.reject(number, text.reason)
                continue
            try:
                self._take(piece.source, number, parse(text))
                self.remarks.understood.add(piece.source)
            except BadRecordError as error:  # with no payload, since resources can hold anything
                yield piece.reject(number, str(error))

    def flush(self) -> Iterator[Item]:
        self._date_the_rest()
        for job_id in dict.fromkeys([*self._records, *self._state.deleted]):
            yield from as_one_job(self.cluster, job_id, self._told(job_id))
        keep_latest(self._state.running, _RUNNING_KEPT)
        keep_latest(self._state.deleted, _RUNNING_KEPT)

    def save(self) -> Any:
        return self._state.save()

    def _take(self, source: str, line: int, record: Record) -> None:
        passed_over = self.remarks.passed_over
        if record.type not in _OF_A_JOB or (record.type, record.text) == ("C", "Checkpointed"):
            passed_over[_PASSED_OVER.get(record.type, f"PBS records of type {record.type}")] += 1
            return
        if "[]" in record.job_id:
            passed_over["PBS records of whole arrays, whose elements are the jobs"] += 1
            return
        pairs = record.pairs()
        if record.type == "E" and not re.search(r"Exit_status=.| end=\d+ \S+=", record.text):
            raise BadRecordError(f"the E record of job {record.job_id} is cut off")
        time = record.own_time(pairs)
        if (offset := offset_shown_by(record.stamp, time)) is not None:
            self._witnesses.append((record.stamp, offset))
        if time is None or offset is None:
            self._undated.append((source, line, record))
        else:
            self._records[record.job_id].append(Dated(time, source, line, record))
            self._latest = max(self._latest, time)

    def _date_the_rest(self) -> None:
        """Each by the last line before it that shows the zone, or else the first after it."""
        witnesses = sorted(filter(None, [self._state.witness, *self._witnesses]))
        for source, line, record in self._undated:
            place = max(bisect(witnesses, record.stamp, key=lambda one: one[0]) - 1, 0)
            time = self._clock.time(record.stamp, witnesses[place] if witnesses else None)
            self._records[record.job_id].append(Dated(time, source, line, record))
            self._latest = max(self._latest, time)
        self._state.witness = witnesses[-1] if witnesses else None
        self._undated, self._witnesses = [], []

    def _told(self, job_id: str) -> list[Told]:
        state = self._state
        records = sorted(self._records.pop(job_id, ()), key=attrgetter("time", "source", "line"))
        for dated in records:
            if dated.record.type in "ST":
                state.running[job_id] = True
            elif dated.record.type in "ERC":
                state.running.pop(job_id, None)
        awaited = state.deleted.pop(job_id, None)
        told = [*([Told(*awaited)] if awaited else []), *events_of(records, self.remarks)]
        told.sort(key=lambda one: one.event["time"])
        changes = settled([one.event for one in told])
        kept = []
        for place, one in enumerate(told):
            if (change := changes.get(place, {})) is None:
                continue
            event = one.event | change
            if event.get("event_id") == DELETION and job_id in state.running:
                if self._latest - event["time"] < _KILLED_WITHIN:
                    # Ending the job now would make its E record late. A later import finds this.
                    state.deleted[job_id] = tuple(one)  # type: ignore[assignment]
                    if awaited and event == awaited[2]:
                        continue
                    event |= {"event": "usage"}
                else:
                    del state.running[job_id]
            kept.append(one._replace(event=event))
        return kept


def _is_title(line: str) -> bool:
    return line.count(";") < 2
