"""The events of one record."""

import re
from collections.abc import Iterator
from zlib import crc32

from stream_svc.adapters.kit.base import ENDINGS, Remarks
from stream_svc.adapters.kit.runs import billed_span, pause
from stream_svc.adapters.kit.units import KIB, MIB, powers
from stream_svc.adapters.kit.values import MOST_UNITS, amount, instant, labels, whole, word
from stream_svc.adapters.lsf.records import Record
from stream_svc.codecs.lenient import Event
from stream_svc.errors import BadRecordError
from stream_svc.model.event import MAX_HOSTS, MICROS_PER_SECOND

MOST_ELEMENTS = 100_000
"""In the index ranges of one record."""
EXITED = "lsf exit"
"""The `event_id` by which `repair` finds a live feed's jobs that LSF may have run again."""
AT_ONCE = "at once"
"""The `event_id` of a start whose record ends in the same second, and has not succeeded."""
_TURN = " #"
_DONE = 64
_TERMINATIONS = """
    UNKNOWN PREEMPT WINDOW LOAD OTHER RUNLIMIT DEADLINE PROCESSLIMIT FORCE_OWNER FORCE_ADMIN
    REQUEUE_OWNER REQUEUE_ADMIN CPULIMIT CHKPNT OWNER ADMIN MEMLIMIT EXTERNAL_SIGNAL RMS ZOMBIE SWAP
    THREADLIMIT SLURM BUCKET_KILL CTRL_PID CWD_NOTEXIST REMOVE_HUNG_JOB ORPHAN_SYSTEM PRE_EXEC_FAIL
    DATA MC_RECALL RC_RECLAIM CSM_ALLOC KUBE RC
""".split()  # noqa: SIM905
_OUTCOMES = {
    name: outcome
    for names, outcome in {
        "REQUEUE_OWNER REQUEUE_ADMIN": ("requeued", None),
        "OWNER ADMIN FORCE_OWNER FORCE_ADMIN": ("cancelled", "cancelled"),
        "BUCKET_KILL ORPHAN_SYSTEM": ("cancelled", "cancelled"),
        "PREEMPT WINDOW LOAD RC_RECLAIM RC": ("failed", "preempted"),
        "RUNLIMIT DEADLINE CPULIMIT": ("failed", "timeout"),
        "MEMLIMIT SWAP": ("failed", "oom"),
        "ZOMBIE SLURM REMOVE_HUNG_JOB": ("failed", "node_failure"),
        "EXTERNAL_SIGNAL": ("failed", "signal"),
    }.items()
    for name in names.split()
}
_RUSAGE = re.compile(r"rusage\[([^\]]*)")
_RESERVED = re.compile(
    r"(?:^|[:, ])(mem|ngpus_\w+?)=([0-9]+\.?[0-9]*)([KMGT])?B?(?:/(task|host|job))?"
)
_GPU_MODEL = re.compile(r"gpu_model\d* *== *['\"]?([\w.-]+)")
_UNITS = powers(1024, "KMGT")


def events_of(kind: str, record: Record, remarks: Remarks) -> Iterator[tuple[str, list[Event]]]:
    """For each job that the record is of, its id and its events. Raises BadRecordError."""
    number, time = whole(record.values.get("jobId")), instant(record.values.get("time"))
    if number is None:
        raise BadRecordError(f"bad {kind} record: it has no jobId")
    indices = _indices(record)
    if time is None:
        raise BadRecordError(f"job {number} cannot be dated: its record's time is not set")
    events = list(_finish(record, time, remarks) if kind == "JOB_FINISH" else _resize(record, time))
    for index in indices:
        if index:
            yield f"{number}[{index}]", [event | {"job_set": str(number)} for event in events]
        else:
            yield str(number), events


def turn_of(event: Event) -> str:
    """Of a run that took no time, its place among those of that second. Else empty."""
    return str((event.get("event_id") or "").partition(_TURN)[2])


def in_turn(events: list[Event]) -> list[int]:
    """The places of a job's events, ordered by what they say, and not by how they were read.

    A submission is left out if a run that had waited was requeued at once in that second.
    """
    requeues = {event["time"] for event in events if turn_of(event).startswith("0")}
    kept = (
        place
        for place, event in enumerate(events)
        if event["event"] != "submitted" or event["time"] not in requeues
    )
    return sorted(kept, key=lambda place: _order(events[place]))


def _order(event: Event) -> tuple[int, int, str, bool]:
    name, turn = event["event"], turn_of(event)
    if turn or name == "submitted":
        place = 2 if turn else 0
    elif name == "succeeded" or (name in ENDINGS and "node" not in event):
        place = 4
    else:
        is_pause_of_the_next = name == "suspended" and event.get("reason") == "inferred"
        place = 3 if name == "running" or is_pause_of_the_next else 1
    return event["time"], place, turn, name != "running"


def _indices(record: Record) -> list[int]:
    """Elements that were killed together while they waited may share a record."""
    bounds = [whole(text, 2**31) or 0 for text in record.lists.get("indexRanges", ())]
    if not bounds or instant(record.values.get("startTime")):
        return [whole(record.values.get("idx")) or 0]
    triples = zip(bounds[::3], bounds[1::3], bounds[2::3], strict=True)
    ranges = [range(first, max(first, last) + 1, step or 1) for first, last, step in triples]
    if (count := sum(map(len, ranges))) > MOST_ELEMENTS:
        raise BadRecordError(f"an array range of {count:,} jobs: the limit is {MOST_ELEMENTS:,}")
    return [index for some in ranges for index in some]


def _finish(record: Record, end: int, remarks: Remarks) -> Iterator[Event]:
    values = record.values
    place = _placement(record.lists["execHosts"])
    start, seconds = instant(values.get("startTime")), amount(values.get("runTime")) or None
    if not start or start > end:
        has_run = seconds and place and seconds * MICROS_PER_SECOND < end
        start = end - round(seconds * MICROS_PER_SECOND) if seconds and has_run else None
    carried = _carried(record, place)
    if submitted := instant(values.get("submitTime")):
        submitted = min(submitted, start or end)
        barred = (whole(values.get("ineligiblePendTime"), 2**31) or 0) * MICROS_PER_SECOND
        eligible = max(instant(values.get("beginTime")) or 0, barred and submitted + barred)
        carried["eligible_at"] = min(eligible, start or eligible) or None
        yield carried | {"time": submitted, "event": "submitted"}
    ending = _outcome(values, has_run=bool(start))
    if start:
        # If it was requeued at once, the next run may start in the same second.
        event_id = AT_ONCE if start == end and ending["event"] != "succeeded" else None
        stop, end = billed_span(start, end, seconds, remarks)
        if event_id and start == end:
            rank = ("requeued", "failed", "cancelled").index(ending["event"])
            rest = [values.get(name) for name in ("exitInfo", "exitStatus", "utime")]
            digest = crc32(ascii([*rest, *record.lists["execHosts"]]).encode())
            turn = f"{_TURN}{submitted == start:d}{rank}-{digest:08x}"
            event_id, ending["event_id"] = AT_ONCE + turn, EXITED + turn
        yield carried | place | {"time": start, "event": "running", "event_id": event_id}
        if start < (resized := instant(values.get("lastResizeTime")) or 0) < end:
            yield {"time": resized, "event": "requeued", "reason": "resized"}
            yield carried | place | {"time": resized, "event": "running"}
            stop = max(stop, resized)
        yield from pause(stop, end)
        times = [time for name in ("utime", "stime") if (time := amount(values.get(name)))]
        peak = amount(values.get("maxRMem"), 2**50) or amount(values.get("maxrss"), 2**50)
        ending |= place
        ending["cpu_seconds_used"] = sum(times) or None
        ending["memory_used_bytes"] = round(peak * KIB) if peak else None
    yield carried | ending | {"time": end, "labels": carried["labels"] | ending["labels"]}


def _resize(record: Record, time: int) -> Iterator[Event]:
    """It lists the slots that the job had until now."""
    since = max(instant(record.values.get(name)) or 0 for name in ("startTime", "lastResizeTime"))
    before, changed = (_placement(record.lists[name]) for name in ("execHosts", "resizeHosts"))
    owner = {"owner": word(record.values.get("userName"))}
    if 0 < since < time:
        yield owner | before | {"time": since, "event": "running"}
    # The job's JOB_FINISH record starts it with its final size, and may have been read first.
    yield {"time": time - 1, "event": "usage", "cpu": before.get("cpu")}
    yield {"time": time, "event": "requeued", "reason": "resized"}
    sign = -1 if whole(record.values.get("resizeType")) else 1
    cpu = amount(before.get("cpu", 0) + sign * changed.get("cpu", 0), MOST_UNITS)
    yield owner | {"time": time, "event": "running", "cpu": cpu or None}


def _placement(entries: list[str]) -> Event:
    """Each entry is one slot, or several as in `16*host`."""
    parts = [entry.rpartition("*") for entry in entries]
    slots = sum(whole(count, MOST_UNITS) or 1 for count, _, _ in parts)
    if not (hosts := list(dict.fromkeys(name for _, _, host in parts if (name := word(host))))):
        return {}
    where = {"node": hosts[0], "hosts": hosts[:MAX_HOSTS], "num_nodes": len(hosts)}
    return where | {"cpu": amount(slots, MOST_UNITS)}


def _carried(record: Record, place: Event) -> Event:
    values = record.values
    cpu = place.get("cpu") or amount(values.get("numProcessors"), MOST_UNITS) or None
    requirement = values.get("effectiveResReq") or values.get("resReq", "")
    times: dict[str, float] = {"task": cpu or 1, "job": 1, "host": place.get("num_nodes", 1)}
    reserved: dict[str, float] = {}
    for name, size, unit, per in _RESERVED.findall(",".join(_RUSAGE.findall(requirement))):
        scale = _UNITS.get(unit, MIB) if name == "mem" else 1
        total = float(size) * scale * times[per or "host"]
        reserved.setdefault(name.partition("_")[0], total)
    gpu, model = amount(reserved.get("ngpus"), MOST_UNITS), _GPU_MODEL.search(requirement)
    return {
        "queue": word(values.get("queue")),
        "owner": word(values.get("userName")),
        "account": word(values.get("projectName")),
        "name": word(values.get("jobName")),
        "priority_class": word(values.get("sla")),
        "cpu": cpu,
        "num_nodes": place.get("num_nodes"),
        "memory_bytes": whole(reserved.get("mem")) or None,
        "gpu": gpu,
        "gpu_type": word(model[1]) if gpu and model else None,
        "time_limit_seconds": amount(values.get("runLimit"), 2**31 - 2) or None,
        "labels": labels(
            application=values.get("app"),
            job_group=values.get("jobGroupName"),
            charged_to=values.get("chargedSAAP"),
        ),
    }


def _outcome(values: dict[str, str], *, has_run: bool) -> Event:
    info = whole(values.get("exitInfo"), len(_TERMINATIONS) - 1)
    name = _TERMINATIONS[info or 0]
    native = {"labels": {"native_state": f"TERM_{name}"} if info else {}}
    if (whole(values.get("jStatus")) or 0) & _DONE and not name.startswith("REQUEUE"):
        return native | {"event": "succeeded", "exit_code": 0}
    status = whole(values.get("exitStatus"), 2**16) or 0  # as wait(2) gives it
    signal = status & 0x7F
    code = 128 + signal if signal else status >> 8
    event, reason = _OUTCOMES.get(name, ("failed", "signal" if signal else "error"))
    if not (has_run or info or code):  # versions with no exitInfo: only bkill ends a waiting job
        event, reason = "cancelled", "cancelled"
    return native | {
        "event_id": EXITED,
        "event": event,
        "reason": reason,
        "exit_code": code or None,
    }
