"""The state that the adapter saves: the lines that a later line of the same job may continue."""

import re
from zlib import crc32

import msgspec

from stream_svc.adapters.gridengine.fields import GOES_ON, NEVER_STARTED
from stream_svc.adapters.gridengine.records import Record
from stream_svc.adapters.kit.state import SavedState, keep_latest
from stream_svc.model.event import MICROS_PER_SECOND

_JOBS_KEPT, _TASKS_KEPT = 3000, 5000
# A rerun's submission_time is the old one, or the moment at which the job was sent back.
SENT_BACK_WITHIN = 3600 * MICROS_PER_SECOND
CLOCKS_DIFFER_BY = 60 * MICROS_PER_SECOND
AT_ONCE = "at once"
"""How the `event_id` starts of a line that took no time and did not succeed."""


class Attempt(msgspec.Struct, array_like=True, gc=False):
    """The part of a line that the events of its job's other lines depend on."""

    at: int
    """Its latest time."""
    started: int
    submitted: int
    failed: int
    owner: str | None
    undated_runs: int = 0
    """Runs just before it whose lines have no times."""
    ended_the_job: bool = False
    """Once emitted, it stays so, even if a later line shows that the job went on."""
    event_id: str | None = None
    """Several lines that took no time can share a second. This tells them apart, and orders them
    by what they say, since an import cannot see their order in files that others have read."""

    @classmethod
    def of(cls, record: Record) -> "Attempt":
        at = record.ended or record.started or record.submitted
        attempt = cls(at, record.started, record.submitted, record.failed, record.owner)
        if attempt.began == at and (record.failed or record.exit_status):
            rest = record.failed, record.exit_status, record.host, record.slots, record.cpu_seconds
            is_final, may_be_final = not record.failed, record.failed not in GOES_ON
            turn = f"{is_final:d} {record.submitted:016} {may_be_final:d}"
            attempt.event_id = f"{AT_ONCE} {turn} {crc32(ascii(rest).encode()):08x}"
        return attempt

    @property
    def began(self) -> int:
        return self.started if self.started and self.failed not in NEVER_STARTED else self.at

    @property
    def key(self) -> tuple[int, int, bool, str, int]:
        return self.at, self.began, not self.event_id, self.event_id or "", self.failed

    def is_of_the_job_of(self, earlier: "Attempt") -> bool:
        if self.owner != earlier.owner or not earlier.failed:
            return False
        return self.submitted <= earlier.at + SENT_BACK_WITHIN * (earlier.failed in GOES_ON)


def submitted_by(event_id: str) -> int | None:
    """The submit time in an `Attempt`'s id."""
    return int(found[1]) if (found := re.match(rf"{AT_ONCE} \d (\d{{16}}) ", event_id)) else None


class ParallelTask(msgspec.Struct, array_like=True, frozen=True, order=True, gc=False):
    """A task of a tightly integrated parallel job, which has a line of its own."""

    started: int
    name: str
    host: str
    cpu_seconds: float
    peak_bytes: int = 0

    def is_of(self, attempt: Attempt) -> bool:
        return attempt.started - CLOCKS_DIFFER_BY <= self.started <= attempt.at


class UndatedRuns(msgspec.Struct, array_like=True):
    """Reruns whose lines have no times, counted until a line of their job has some."""

    owner: str | None
    name: str | None
    count: int = 0

    def is_of(self, record: Record) -> bool:
        return (self.owner, self.name) == (record.owner, record.name)


class AdapterState(SavedState):
    """Each field is by job id, oldest first."""

    attempts: dict[str, list[Attempt]] = msgspec.field(default_factory=dict)
    undated: dict[str, UndatedRuns] = msgspec.field(default_factory=dict)
    parts: dict[str, list[ParallelTask]] = msgspec.field(default_factory=dict)

    def prune(self) -> None:
        keep_latest(self.attempts, _JOBS_KEPT)
        keep_latest(self.undated, _JOBS_KEPT)
        excess = sum(map(len, self.parts.values())) - _TASKS_KEPT
        for job_id in list(self.parts):
            if excess > 0:
                excess -= len(self.parts.pop(job_id))
