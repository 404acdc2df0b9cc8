"""Sorts one Slurm job id's events back into the records that they came from.

Slurm keeps a record for each run, and each export shows some of them as they then stood. So the
events of several exports can tell a record's submission, start or end more than once.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from stream_svc.adapters.kit.base import ENDINGS
from stream_svc.adapters.slurm.job_states import OFTEN_RERUN
from stream_svc.adapters.slurm.reruns import INFERRED, SAME_MOMENT, same_owner

_HOUR = 3600


class Told(NamedTuple):
    """What the rule needs of an event."""

    at: int
    """Its place in the batch."""
    time: int
    """In seconds."""
    event: str
    reason: str | None
    event_id: str | None
    owner: str | None
    time_limit_seconds: float | None
    interval_seconds: float | None
    """Of an end, the time since its record's start."""
    source_format: str | None
    is_last: bool
    """Whether its record had nothing later to tell. Only such an event has labels."""

    @property
    def is_submission(self) -> bool:
        """An inferred requeue is the submission of a later record."""
        return self.event == "submitted" or (self.event == "requeued" and self.reason == INFERRED)

    @property
    def is_requeue(self) -> bool:
        return self.event in ("requeued", "preempted") and self.reason != INFERRED

    @property
    def is_end(self) -> bool:
        return self.is_requeue or self.event in ENDINGS

    @property
    def is_pause(self) -> bool:
        return self.event in ("suspended", "resumed")

    @property
    def is_saccts(self) -> bool:
        return self.source_format == "slurm-sacct"


@dataclass
class Record:
    """Every telling of one record. Each list is in order of time."""

    first: Told
    submissions: list[Told] = field(default_factory=list)
    starts: list[Told] = field(default_factory=list)
    pauses: list[Told] = field(default_factory=list)
    ends: list[Told] = field(default_factory=list)


class Records:
    def __init__(self, events: Iterable[Told]) -> None:
        """The events are in order of time."""
        self.records: list[Record] = []
        self.in_order: list[Told] = []
        for _, together in groupby(events, lambda told: told.time):
            for told in self._untied(list(together)):
                self.in_order.append(told)
                self._add(told)

    def _untied(self, together: list[Told]) -> list[Told]:
        """Within a second, one run ends before the next is submitted and starts."""
        if len(together) == 1:
            return together
        has_start = any(told.event == "running" for told in together)
        closing = []
        if self.records and (last := self.records[-1]).starts:
            ends = [told for told in together if told.is_end]
            reasons = {told.reason for told in ends if told.is_requeue} - {None}
            reruns = [t for t in ends if t.is_requeue or t.reason in (*reasons, *OFTEN_RERUN)]
            if not last.ends:
                closing = reruns or ends
            elif together[0].time - last.ends[0].time <= SAME_MOMENT:
                closing = reruns

        def turn(told: Told) -> int:
            if told.is_pause:
                return 0 if not has_start or (closing and told.event == "resumed") else 5
            if told.is_end:
                return 1 if told in closing else 6 if told.is_requeue else 7
            return 2 if told.is_submission else 4 if told.event == "running" else 3

        return sorted(together, key=turn)

    def _add(self, told: Told) -> None:
        last = self.records[-1] if self.records else None
        if last and not same_owner(last.first.owner, told.owner):
            last = None
        if told.is_submission:
            is_repeat = last and last.first.time == told.time and not (last.starts or last.ends)
            (last if last and is_repeat else self._begin(told)).submissions.append(told)
        elif told.event == "running":
            (last if last and not last.ends else self._begin(told)).starts.append(told)
        elif told.is_end:
            ((last and self._ended_by(told)) or self._begin(told)).ends.append(told)
        elif told.is_pause and last:
            last.pauses.append(told)

    def _begin(self, told: Told) -> Record:
        self.records.append(Record(told))
        return self.records[-1]

    def _ended_by(self, end: Told) -> Record | None:
        last = self.records[-1]
        if last.ends:
            return last if _tells_again(end, last) else None
        if not last.starts and len(self.records) > 1 and (before := self.records[-2]).starts:
            if before.ends and end.time - before.ends[0].time <= SAME_MOMENT:
                return before if _tells_again(end, before) else last
            # In an hour that occurs twice, a requeue can seem to come before the end of its run.
            is_rerun = end.is_requeue or end.reason in OFTEN_RERUN
            slack = _HOUR if is_rerun else SAME_MOMENT
            if not before.ends and end.event != "cancelled" and end.time - last.first.time <= slack:
                return before
        return last


def _tells_again(end: Told, record: Record) -> bool:
    """Otherwise the job was requeued, and then ended while it waited."""
    first = record.ends[0]
    if end.event == "cancelled" and first.reason != "cancelled":
        return False
    is_final = not any(told.is_requeue for told in record.ends)
    return end.time - first.time <= SAME_MOMENT or (is_final and bool(record.starts))
