"""One line of the accounting file, in the colon-separated form or in JSON."""

import re
from collections import defaultdict
from sys import intern
from typing import Any

import msgspec

from stream_svc.adapters.kit.units import KIB
from stream_svc.adapters.kit.values import MOST_UNITS, amount, whole, word
from stream_svc.errors import BadRecordError
from stream_svc.model.event import MAX_TIME_MICROS, MICROS_PER_SECOND

_TEXT, _COUNT, _NUMBER = "[^:]{0,1024}", r"\d{1,19}", r"-?\d{1,30}(?:\.\d*)?(?:[eE][-+]?\d\d?)?"
_RUSAGE = "ixrss ismrss idrss isrss minflt majflt nswap inblock oublock msgsnd msgrcv nsignals"
# The name and the category may hold colons; the numbers around them show where they end.
_FIELDS = {
    **dict.fromkeys(("qname", "hostname", "group", "owner"), _TEXT),
    "job_name": ".{0,1024}?",
    "job_number": _COUNT,
    "account": _TEXT,
    "priority": _NUMBER,
    **dict.fromkeys(("submission_time", "start_time", "end_time", "failed"), _COUNT),
    "exit_status": r"-?\d{1,10}",
    **{f"ru_{n}": _NUMBER for n in f"wallclock utime stime maxrss {_RUSAGE} nvcsw nivcsw".split()},
    **dict.fromkeys(("project", "department", "granted_pe"), _TEXT),
    "slots": _COUNT,
    "task_number": rf"{_COUNT}|undefined",
    **dict.fromkeys(("cpu", "mem", "io"), _NUMBER),
    "category": ".{0,32768}?",
    "iow": _NUMBER,
    "pe_taskid": rf"(?!\d+:){_TEXT}",
    "maxvmem": _NUMBER,
}
# A line with an odd figure is still read, if the fields that show where it is are sound.
_FIGURES = ("slots", "cpu", "mem", "io", "iow", "maxvmem", *(n for n in _FIELDS if "ru_" in n))
_LOOSE_FIELDS = _FIELDS | dict.fromkeys(_FIGURES, _TEXT) | {"pe_taskid": r"NONE|\d+\.[^:]+"}
_LOOSE_FIELDS |= dict.fromkeys(("job_name", "priority"), _TEXT)
_LOOSE_FIELDS |= dict.fromkeys(("submission_time", "start_time", "end_time"), _NUMBER)
_LINE, _LOOSE_LINE = (
    re.compile(
        ":".join(f"(?P<{name}>{pattern})" for name, pattern in fields.items())
        # From 6.2 on come arid and ar_submission_time; then Univa's job_class and qdel_info.
        + rf"(?::{_COUNT}:{_COUNT}(?::[^:]*:(?P<deleted_by>[^:]*))?(?::.*)?|:)?\s*",
        re.ASCII,
    )
    for fields in (_FIELDS, _LOOSE_FIELDS)
)
_JSON_KEYS = ('"job_number"', '"qname"', '"exit_status"')
_STARTS_LIKE_A_RECORD = re.compile(r"(?:[^:]*:){5}\d+:[^:]*:-?\d+:\d+")


class Record(msgspec.Struct, gc=False):
    """Times are in microseconds, and 0 if unknown."""

    job_id: str
    array: str | None
    queue: str | None
    host: str | None
    group: str | None
    owner: str | None
    name: str | None
    account: str | None
    project: str | None
    department: str | None
    granted_pe: str | None
    category: str | None
    pe_task: str | None
    is_deleted: bool
    submitted: int
    started: int
    ended: int
    failed: int
    exit_status: int
    slots: int
    cpu_seconds: float | None
    peak_bytes: int


def is_record(line: str) -> bool:
    if line.startswith("{"):
        return all(key in line for key in _JSON_KEYS) and '"job_id"' not in line
    return bool(_LINE.fullmatch(line) or _LOOSE_LINE.fullmatch(line))


def is_title(line: str) -> bool:
    """Whether the line is a title or the names of the fields, and not a record, even a bad one."""
    if line.startswith("{") or _STARTS_LIKE_A_RECORD.match(line) or _LINE.fullmatch(line):
        return False
    return line.lower().startswith("qname:hostname:") or line.count(":") < 9


def harmless_part(line: str) -> bytes | None:
    """For a reject. Later fields, and a line that continues one, may hold the command line."""
    if _STARTS_LIKE_A_RECORD.match(line):
        return ":".join(line.split(":", len(_FIELDS))[: len(_FIELDS)]).encode()
    return None


def parse(line: str) -> Record:
    """Raises BadRecordError."""
    is_json = line.startswith("{")
    fields = _from_json(line) if is_json else _LINE.fullmatch(line) or _LOOSE_LINE.fullmatch(line)
    if not fields:
        raise BadRecordError(problem_of(line))

    def text(name: str) -> str | None:
        return None if (value := fields[name]) == "NONE" else word(value)

    def time(name: str) -> int:
        number = whole(fields[name]) or 0  # seconds; milliseconds from Univa; microseconds in JSON
        micros = number * (10**6 if number < 10**11 else 1000 if number < 10**14 else 1)
        return micros if micros <= MAX_TIME_MICROS else 0

    def figure(name: str) -> float:
        return amount(fields[name], 2**52) or 0

    started, ended = _span(time("start_time"), time("end_time"), figure("ru_wallclock"))
    number, task = fields["job_number"], fields["task_number"]
    is_array = task not in ("", "0", "undefined")
    return Record(
        job_id=f"{number}.{task}" if is_array else number,
        array=intern(number) if is_array else None,
        queue=text("qname"),
        host=text("hostname"),
        group=text("group"),
        owner=text("owner"),
        name=text("job_name"),
        account=text("account"),
        project=text("project"),
        department=text("department"),
        granted_pe=text("granted_pe"),
        category=text("category"),
        pe_task=text("pe_taskid"),
        is_deleted=text("deleted_by") is not None,
        submitted=time("submission_time"),
        started=started,
        ended=ended,
        failed=int(fields["failed"]),
        exit_status=int(fields["exit_status"]),
        slots=whole(fields["slots"], MOST_UNITS) or 0,
        # All are 0 if the execution host reported nothing.
        cpu_seconds=figure("cpu") or figure("ru_utime") + figure("ru_stime") or None,
        peak_bytes=int(figure("maxvmem") or figure("ru_maxrss") * KIB),
    )


def _span(started: int, ended: int, wallclock: float) -> tuple[int, int]:
    """Where one of the times is unset or wrong, the run's length gives it."""
    length = round(wallclock * MICROS_PER_SECOND)
    if length and not started and length < ended:
        return ended - length, ended
    if ended < started:
        is_known = length and started + length <= MAX_TIME_MICROS
        return started, started + length if is_known else 0
    return started, ended


def _from_json(line: str) -> dict[str, str]:
    """By the names of the colon-separated form. A field that is missing is empty."""
    try:
        values = msgspec.json.decode(line, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadRecordError(f"not an accounting record in JSON: {error}") from None
    if isinstance(usage := values.get("usage"), dict):
        # Open Cluster Scheduler's eusage was called usage up to 9.0.5.
        for part in map(usage.get, ("rusage", "usage", "eusage")):
            values = part | values if isinstance(part, dict) else values
    fields = {name: str(v) for name, v in values.items() if isinstance(v, str | int | float)}
    for name in ("job_number", "failed", "exit_status", "task_number"):
        if not re.fullmatch(_FIELDS[name], fields.get(name, "0" * (name == "task_number"))):
            raise BadRecordError(f"not an accounting record in JSON: {name} is not a number")
    return defaultdict(str, fields)


def problem_of(line: str) -> str:
    """Why this line, which is not JSON, is no record."""
    values = line.split(":", len(_FIELDS))
    if len(values) < len(_FIELDS):
        return f"the line has {len(values)} fields of {len(_FIELDS)}: it is cut off, or no record"
    for (name, pattern), value in zip(_FIELDS.items(), values, strict=False):
        if not re.fullmatch(pattern, value, re.ASCII):
            return f"{name} is {'not a number' if pattern != _TEXT else 'too long'}"
    return "pe_taskid is a number: the fields are out of place"
