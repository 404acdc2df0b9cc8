"""Parses a job's ad into its status and its runs. Times are in seconds."""

from enum import IntEnum
from typing import NoReturn

import msgspec

from stream_svc.adapters.htcondor import attributes
from stream_svc.adapters.htcondor.attributes import known, scaled
from stream_svc.adapters.htcondor.classads import Ad
from stream_svc.adapters.kit.units import KIB
from stream_svc.codecs.lenient import Event
from stream_svc.errors import BadRecordError
from stream_svc.model.event import MAX_TIME_MICROS, MICROS_PER_SECOND

_SUBMITTED_ON_HOLD, _VANILLA = 15, 5
_SAME_LENGTH = 5
_REMEDY = "print whole ads, as `condor_history -json` and `condor_q -allusers -json` do"
READ = (
    *("ClusterId", "ProcId", "QDate", "JobStatus", "LastJobStatus", "EnteredCurrentStatus"),
    *("JobStartDate", "JobLastStartDate", "JobCurrentStartDate", "JobCurrentStartExecutingDate"),
    *("CompletionDate", "LastVacateTime", "LastSuspensionTime", "ServerTime", "ExitStatus"),
    *("NumJobStarts", "NumShadowStarts", "RemoteWallClockTime", "LastRemoteWallClockTime"),
    *("CumulativeSuspensionTime", "RemoteUserCpu", "RemoteSysCpu", "CumulativeRemoteUserCpu"),
    *("CumulativeRemoteSysCpu", "ExitBySignal", "ExitCode", "ExitSignal", "RemoveReason"),
    *("HoldReason", "HoldReasonCode", "LastHoldReason", "LastHoldReasonCode"),
)


class Status(IntEnum):
    IDLE = 1
    RUNNING = 2
    REMOVED = 3
    COMPLETED = 4
    HELD = 5
    TRANSFERRING_OUTPUT = 6
    SUSPENDED = 7


ACTIVE = (Status.RUNNING, Status.TRANSFERRING_OUTPUT, Status.SUSPENDED)
ENDED = (Status.REMOVED, Status.COMPLETED)
_WITHOUT_A_RUN = (Status.IDLE, Status.HELD, Status.REMOVED)


class Runs(msgspec.Struct, frozen=True, gc=False):
    count: int
    first_start: int
    previous_start: int | None
    start: int
    end: int | None
    """Of the last run, unless it goes on."""
    vacated_at: int | None
    is_staging: bool
    """The last run has a slot, but still fetches its input and may never execute."""
    earlier_seconds: int
    suspended_seconds: int
    suspended_at: int | None
    earlier_cpu_seconds: float | None
    place: Event
    usage: Event


class JobAd(msgspec.Struct, frozen=True, gc=False):
    job_id: str
    submitted_at: int
    status: Status
    entered_at: int
    previous_status: int | None
    runs: Runs | None
    hold: Event | None
    """The fields of its present hold, or of the one in which it was removed."""
    was_submitted_on_hold: bool
    ending: Event
    carried: Event
    source: str
    line: int
    has_queue_date: bool = True
    """If not, `submitted_at` is only the job's earliest time."""

    @property
    def schedd(self) -> str:
        return schedd_of(self.carried)

    @property
    def changed_at(self) -> int:
        return max(self.entered_at, self.runs.start if self.runs else 0)

    @property
    def instants(self) -> list[int]:
        starts = [self.runs.first_start, self.runs.start] if self.runs else []
        return [self.submitted_at, *starts, self.entered_at]


def schedd_of(fields: Event) -> str:
    """Empty if the fields do not say."""
    return str(fields.get("labels", {}).get("GlobalJobId", "")).partition("#")[0][:256]


def job_ad(ad: Ad, kept: tuple[str, ...], source: str, line: int) -> JobAd:
    cluster, proc, number = (_required(ad, name) for name in ("ClusterId", "ProcId", "JobStatus"))
    if not Status.IDLE <= number <= Status.SUSPENDED:
        raise BadRecordError(f"JobStatus {number} is not one from 1 to 7")
    status, previous = Status(number), ad.whole("LastJobStatus")
    completed_at = _time(ad, "CompletionDate")
    if status is Status.REMOVED and previous == Status.COMPLETED and completed_at:
        status = Status.COMPLETED  # it was left in the queue, and then cleared away
    elif status is Status.REMOVED and previous in ACTIVE and _is_still_stopping(ad):
        status = Status(previous)
    queued_at, started_at = _time(ad, "QDate"), _time(ad, "JobCurrentStartDate")
    entered_at = completed_at if status is Status.COMPLETED else None
    entered_at = entered_at or _time(ad, "EnteredCurrentStatus")
    if not entered_at and ad.value("EnteredCurrentStatus") is not None:  # it is there, but not set
        length = ad.whole("LastRemoteWallClockTime") or ad.whole("RemoteWallClockTime") or 0
        entered_at = started_at + length * (status not in ACTIVE) if started_at else queued_at
    entered_at = max(entered_at or _missing("EnteredCurrentStatus"), queued_at or 0)
    if ad.value("QDate") is None:
        _missing("QDate")
    if status in (Status.REMOVED, Status.HELD) and previous in ACTIVE:  # stopping takes time
        entered_at = max(entered_at, _time(ad, "LastVacateTime") or 0)
    code = ad.whole("HoldReasonCode") or ad.whole("LastHoldReasonCode")
    hold = None
    if status is Status.HELD or (status, previous) == (Status.REMOVED, Status.HELD):
        hold = attributes.of_hold(ad.text("HoldReason") or ad.text("LastHoldReason"), code)
    runs = _runs(ad, status, previous, entered_at)
    return JobAd(
        job_id=f"{cluster}.{proc}",
        submitted_at=queued_at or (runs.first_start if runs else entered_at),
        status=status,
        entered_at=entered_at,
        previous_status=previous,
        runs=runs,
        hold=hold,
        was_submitted_on_hold=code == _SUBMITTED_ON_HOLD,
        ending=_ending(ad, status),
        carried=attributes.carried(ad, kept),
        source=source,
        line=line,
        has_queue_date=queued_at is not None,
    )


def _is_still_stopping(ad: Ad) -> bool:
    return "ServerTime" in ad and ad.text("RemoteHost") is not None


def _runs(ad: Ad, status: Status, previous: int | None, entered_at: int) -> Runs | None:
    first, before = _time(ad, "JobStartDate"), _time(ad, "JobLastStartDate")
    start = _time(ad, "JobCurrentStartDate") or first or (entered_at if status in ACTIVE else None)
    total = ad.whole("RemoteWallClockTime")
    if start is None and total and total < entered_at and status in ENDED:
        start = entered_at - total
    executing_at = _time(ad, "JobCurrentStartExecutingDate")
    count, shadows = ad.whole("NumJobStarts"), ad.whole("NumShadowStarts") or 1
    if start is None or (count == 0 and not executing_at and status in _WITHOUT_A_RUN):
        return None
    first = min(first or start, start)
    has_shadow = ad.whole("JobUniverse") == _VANILLA and "NumShadowStarts" in ad
    is_staging = has_shadow and (executing_at or 0) < start and (count or 0) < shadows
    if status in ACTIVE:  # NumJobStarts lags, but a shadow is also started to reconnect
        count = min(shadows, (shadows if count is None else count) + 1)
    count = max(count or shadows, 1) if before or first < start else 1
    vacated_at = _time(ad, "LastVacateTime")
    if status in ACTIVE:
        end = None
    elif status is Status.COMPLETED or previous in ACTIVE:
        end = max(entered_at, start)
    else:
        length = ad.whole("LastRemoteWallClockTime") or (total if first == start else None)
        guess = vacated_at if vacated_at and vacated_at >= start else entered_at
        end = max(min(guess if length is None else start + length, entered_at), start)
    uncounted = (end or start) - start - total if total and status is Status.COMPLETED else 0
    cpu, all_cpu = (_cpu_seconds(ad, prefix) for prefix in ("Remote", "CumulativeRemote"))
    memory = ad.amount("ResidentSetSize_RAW") or ad.amount("ResidentSetSize")
    return Runs(
        count=count,
        first_start=first,
        previous_start=before,
        start=start,
        end=end,
        vacated_at=vacated_at,
        is_staging=is_staging and status is Status.RUNNING,
        earlier_seconds=max((total or 0) - ((end or start) - start), 0),
        suspended_seconds=(ad.whole("CumulativeSuspensionTime") or 0)
        + (uncounted if uncounted > _SAME_LENGTH else 0),
        suspended_at=_time(ad, "LastSuspensionTime"),
        earlier_cpu_seconds=None if cpu is None or all_cpu is None else all_cpu - cpu,
        place=attributes.of_slot(ad.text("RemoteHost") or ad.text("LastRemoteHost")),
        usage=known(cpu_seconds_used=cpu, memory_used_bytes=scaled(memory, KIB) or None),
    )


def _ending(ad: Ad, status: Status) -> Event:
    if status is Status.REMOVED:
        return {"event": "cancelled"} | attributes.of_removal(ad.text("RemoveReason"))
    if status is not Status.COMPLETED:
        return {}
    # ExitSignal lingers from an earlier run that was evicted.
    if ad.value("ExitBySignal") is True:
        fields = attributes.of_exit(None, ad.whole("ExitSignal")) | {"reason": "signal"}
    elif type(code := ad.value("ExitCode")) is int:
        fields = attributes.of_exit(code, None)
    elif "ExitStatus" in ad:
        fields = {}  # some grid jobs complete without one
    elif code is not None:
        fields = {"reason": "inferred"}
    else:
        fields = _missing("ExitCode")
    return {"event": "failed" if "reason" in fields else "succeeded"} | fields


def _cpu_seconds(ad: Ad, prefix: str) -> float | None:
    user, system = ad.amount(f"{prefix}UserCpu"), ad.amount(f"{prefix}SysCpu")
    return None if user is None else float(user + (system or 0))


def _time(ad: Ad, name: str) -> int | None:
    time = ad.whole(name)
    return time if time and time * MICROS_PER_SECOND < MAX_TIME_MICROS else None


def _required(ad: Ad, name: str) -> int:
    number = ad.whole(name)
    return _missing(name) if number is None else number


def _missing(name: str) -> NoReturn:
    raise BadRecordError(f"the ad has no usable {name}: {_REMEDY}")
