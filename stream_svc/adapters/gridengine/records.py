"""One line of the accounting file, in the colon-separated form or in JSON."""

import re
from sys import intern

import msgspec

from stream_svc.codecs.lenient import shown
from stream_svc.errors import BadRecordError
from stream_svc.model.event import MAX_TIME_MICROS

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
    "arid": _COUNT,
    "ar_submission_time": _COUNT,
}
_LINE = re.compile(
    ":".join(f"(?P<{name}>{pattern})" for name, pattern in _FIELDS.items())
    + r"(?::[^:]*:(?P<deleted_by>[^:]*))?(?::.*)?\s*",  # Univa's job_class and qdel_info
    re.ASCII,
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
    cpu_seconds: float
    peak_bytes: int


class _Rusage(msgspec.Struct):
    ru_maxrss: float = 0


class _Eusage(msgspec.Struct):
    cpu: float = 0
    maxvmem: float = 0


class _Usage(msgspec.Struct):
    rusage: _Rusage = msgspec.field(default_factory=_Rusage)
    eusage: _Eusage = msgspec.field(default_factory=_Eusage)


class _JsonLine(msgspec.Struct):
    job_number: int
    failed: int
    exit_status: int
    submission_time: int = 0
    start_time: int = 0
    end_time: int = 0
    task_number: int = 0
    slots: int = 0
    qname: str = ""
    hostname: str = ""
    group: str = ""
    owner: str = ""
    job_name: str = ""
    account: str = ""
    project: str = ""
    department: str = ""
    granted_pe: str = ""
    category: str = ""
    pe_taskid: str = ""
    deleted_by: str = ""
    usage: _Usage = msgspec.field(default_factory=_Usage)


def is_record(line: str) -> bool:
    if line.startswith("{"):
        return all(key in line for key in _JSON_KEYS) and '"job_id"' not in line
    return bool(_LINE.fullmatch(line))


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
    fields = _from_json(line) if line.startswith("{") else _LINE.fullmatch(line)
    if not fields:
        raise BadRecordError(problem_of(line))

    def text(name: str) -> str | None:
        return None if (value := fields[name]) in (None, "", "NONE") else intern(value)

    def time(name: str) -> int:
        number = int(fields[name])  # seconds; milliseconds from Univa; microseconds in JSON
        micros = number * (10**6 if number < 10**11 else 1000 if number < 10**14 else 1)
        if not 0 <= micros <= MAX_TIME_MICROS:
            raise BadRecordError(f"{name} {number} is outside the years 1970 to 2100")
        return micros

    def amount(name: str) -> float:
        if not 0 <= (value := float(fields[name])) < 2**52:
            raise BadRecordError(f"{name} {shown(fields[name])} is negative or too large")
        return value

    number, task = fields["job_number"], fields["task_number"]
    is_array = task not in ("0", "undefined")
    record = Record(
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
        started=time("start_time"),
        ended=time("end_time"),
        failed=int(amount("failed")),
        exit_status=int(fields["exit_status"]),
        slots=int(amount("slots")),
        cpu_seconds=amount("cpu"),
        peak_bytes=int(amount("maxvmem") or amount("ru_maxrss") * 1024),
    )
    if record.ended < record.started and (record.ended or not record.failed):
        raise BadRecordError(f"job {record.job_id} has an end_time before its start_time")
    return record


def _from_json(line: str) -> dict[str, str]:
    try:
        values = msgspec.json.decode(line, type=_JsonLine)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadRecordError(f"not an accounting record in JSON: {error}") from None
    parts = (values, values.usage.rusage, values.usage.eusage)
    fields = {name: str(v) for part in parts for name, v in msgspec.structs.asdict(part).items()}
    if too_long := [name for name, value in fields.items() if len(value) > 32768]:
        raise BadRecordError(f"{too_long[0]} is longer than 32,768 characters")
    return fields


def problem_of(line: str) -> str:
    """Why this line, which is not JSON, is no record."""
    values = line.split(":", len(_FIELDS))
    if len(values) < len(_FIELDS):
        return f"the line has {len(values)} fields of {len(_FIELDS)}: it is cut off, or no record"
    for (name, pattern), value in zip(_FIELDS.items(), values, strict=False):
        if not re.fullmatch(pattern, value, re.ASCII):
            return f"{name} is {'not a number' if pattern != _TEXT else 'too long'}"
    return "pe_taskid is a number: the fields are out of place"
