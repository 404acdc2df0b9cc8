"""Parses one event of a log, whether it was written as text or as JSON."""

import re
from contextlib import suppress
from datetime import datetime
from enum import IntEnum
from functools import lru_cache
from typing import Any

import msgspec

from stream_svc.adapters.htcondor import attributes
from stream_svc.adapters.htcondor.attributes import merged, scaled
from stream_svc.adapters.htcondor.classads import Ad, literal
from stream_svc.adapters.htcondor.framing import TextRecord, attribute_of
from stream_svc.adapters.kit.text import as_text
from stream_svc.adapters.kit.units import KIB, MIB
from stream_svc.codecs.lenient import Event
from stream_svc.errors import BadRecordError

LAST_KNOWN_TYPE = 47
_NO_OP_PROC = 2**31 - 1
_HELD_BY_USER, _REMOVED, _FIRST_VACATE_CODE = 1, 1023, 1000


class Type(IntEnum):
    """The event types that move or describe a job."""

    SUBMIT = 0
    EXECUTE = 1
    EVICTED = 4
    TERMINATED = 5
    IMAGE_SIZE = 6
    SHADOW_EXCEPTION = 7
    ABORTED = 9
    SUSPENDED = 10
    UNSUSPENDED = 11
    HELD = 12
    RELEASED = 13
    RECONNECT_FAILED = 24
    AD_INFORMATION = 28


USED_TYPES = frozenset(Type)


class Header(msgspec.Struct, frozen=True):
    type: int
    cluster: int | None
    proc: int | None
    time: str

    @property
    def is_no_op(self) -> bool:
        """DAGMan logs a node that it does not submit under an id that no job has."""
        return self.cluster == 0 and self.proc == _NO_OP_PROC


class LogEvent(msgspec.Struct, gc=False):
    """An entry in a job's log, or one that an ad implies. Its time is in seconds.

    It is saved in the adapter's state, so its fields must keep their names.
    """

    event: str
    time: int
    fields: Event
    source: str = ""
    line: int = 0
    repeat: int = 0
    """How many of its kind the job had before it in the same second."""
    is_unexplained: bool = False
    """The end of a run, which a hold or a removal may yet turn out to have caused."""
    provisional: Event | None = None
    """Fields for when nothing better is known."""


_STATEMENT = re.compile(
    r"\(\d\) Normal termination \(return value (?P<returnvalue>-?\d+)\)"
    r"|\(\d\) Abnormal termination \(signal (?P<terminatedbysignal>\d+)\)"
    r"|(?P<residentsetsize>\d++) +- +ResidentSetSize of job"
    r"|(?P<memoryusage>\d++) +- +MemoryUsage of job"
    r"|(?P<runremoteusage>Usr [^-]*+)- +Run Remote Usage"
    r"|Code (?P<holdreasoncode>\d+) Subcode"
    r"|SlotName: (?P<slotname>.+)"
    r'|(?:DAG Node: |\[.*\bDAGNodeName = ")(?P<dagnodename>[^"]+)'
    r"|Reason: (?P<reason>.+)"
    r"|Job terminated .*at (?P<endedat>\d{4}-[-\d]+T[\d:]+Z)"
)
_TEXTS = {"runremoteusage", "slotname", "dagnodename", "reason", "endedat"}
_CPU_TIME = re.compile(r"(?:Usr|Sys) (\d{1,6}) (\d\d):(\d\d):(\d\d)")
_ADDRESS = re.compile(r"<\[?([^]?>]+?)\]?:\d+(?:>|\?(?!.*\balias=))")
_ALIAS = re.compile(r"[?&]alias=([^&>]+)")
_NUMBER_CELL = re.compile(r"\d(?<!\S\d)\S*")
_CODE = re.compile(r"Code (\d{1,9})")
_NAME_OF_FIRST_LINE: dict[int, str] = {Type.HELD: "holdreason", Type.ABORTED: "reason"}
_WITH_ATTRIBUTES = (Type.EXECUTE, Type.AD_INFORMATION)
_SIZES = ("cpus", "gpus", "memory", "disk")
_PROVISIONED = [(name, f"{name}Provisioned") for name in ("Cpus", "Gpus", "Memory")]
_COLUMNS = {"Usage": "{}usage", "Request": "request{}", "Allocated": "{}"}


def header_of(record: TextRecord | Ad) -> Header:
    if isinstance(record, TextRecord):
        type, cluster, proc, time, _ = record.header.groups()
        return Header(int(type), int(cluster), int(proc), as_text(time))
    number, written = record.whole("EventTypeNumber"), record.text("EventTime")
    if number is None or written is None:
        raise BadRecordError("an event needs EventTypeNumber and EventTime")
    return Header(number, record.whole("Cluster"), record.whole("Proc"), written)


def as_ad(type: int, record: TextRecord) -> Ad:
    """The text under the names that the same event has in JSON."""
    values: dict[str, Any] = {}
    lines = record.lines()
    if type == Type.EXECUTE:
        values["executehost"] = as_text(record.header[5]).partition("host:")[2].strip()
    elif type == Type.EVICTED and (code := _CODE.search(as_text(record.header[5]))):
        values["reasoncode"] = int(code[1])
    elif type in _NAME_OF_FIRST_LINE:
        values[_NAME_OF_FIRST_LINE[type]] = lines.pop(0) if lines else ""
    titles = ""
    has_attributes = type in _WITH_ATTRIBUTES
    for line in lines:
        if line.startswith("Partitionable Resources"):
            titles = line.partition(":")[2]
        elif titles and " :" in line:
            _add_table_row(values, line, titles)
        elif (found := _STATEMENT.match(line)) and (name := found.lastgroup):
            values[name] = found[name] if name in _TEXTS else literal(found[name])
        elif has_attributes and (attribute := attribute_of(line)):
            values.setdefault(attribute[0], literal(attribute[1]))
    return Ad(values)


def _add_table_row(values: dict[str, Any], line: str, titles: str) -> None:
    """Any cell may be empty. Each ends under the end of its title, unless it is too wide."""
    label, _, rest = line.partition(":")
    if not (names := _names_in_row(label, titles)):
        return
    if len(cells := _NUMBER_CELL.findall(rest)) >= len(names):
        for at, name in enumerate(names.values()):
            values[name] = literal(cells[at])
        return
    ends = _ends_of(titles)
    for cell in _NUMBER_CELL.finditer(rest):
        title = min(ends, key=lambda title: abs(ends[title] - cell.end()))
        if title in names:
            values[names[title]] = literal(cell[0])


@lru_cache(maxsize=32)
def _names_in_row(label: str, titles: str) -> dict[str, str]:
    """By title. Empty for a resource that is not read."""
    resource = label.partition("(")[0].strip().lower()
    wanted = _COLUMNS if resource.startswith(_SIZES) else {}
    return {title: wanted[title].format(resource) for title in titles.split() if title in wanted}


@lru_cache(maxsize=16)
def _ends_of(titles: str) -> dict[str, int]:
    return {found[0]: found.end() for found in re.finditer(r"\S+", titles)}


def utc_time_in(ad: Ad) -> int | None:
    """Some endings repeat their time in UTC, which settles a year or an hour."""
    if isinstance(ending := ad.value("ToE"), dict):
        return Ad.of_json(ending).whole("When")
    if written := ad.text("EndedAt"):
        with suppress(ValueError):
            return int(datetime.fromisoformat(written).timestamp())
    return None


def entry_of(type: int, ad: Ad, kept: tuple[str, ...]) -> LogEvent | None:
    """The entry has no time yet. `described` only gives attributes to the entries around it."""
    match type:
        case Type.SUBMIT:
            return LogEvent("submitted", 0, {"name": name} if (name := _dag_node(ad)) else {})
        case Type.EXECUTE:
            return _start(ad)
        case Type.EVICTED:
            return _eviction(ad)
        case Type.TERMINATED:
            if not (status := _exit(ad)):
                raise BadRecordError("the termination has neither a return value nor a signal")
            return _end_of_run("failed" if status["exit_code"] else "succeeded", ad, status)
        case Type.IMAGE_SIZE:
            used = scaled(ad.amount("ResidentSetSize"), KIB) or _memory_usage(ad)
            return LogEvent("usage", 0, {"memory_used_bytes": used}) if used else None
        case Type.SHADOW_EXCEPTION:
            return LogEvent("requeued", 0, {"reason": "error"}, is_unexplained=True)
        case Type.RECONNECT_FAILED:
            return LogEvent("requeued", 0, {"reason": "node_failure"}, is_unexplained=True)
        case Type.ABORTED:
            return LogEvent("cancelled", 0, attributes.of_removal(ad.text("Reason")))
        case Type.HELD:
            hold = attributes.of_hold(ad.text("HoldReason"), ad.whole("HoldReasonCode"))
            return LogEvent("held", 0, hold)
        case Type.AD_INFORMATION:
            return LogEvent("described", 0, attributes.carried(ad, kept))
    return LogEvent({10: "suspended", 11: "resumed", 13: "released"}[type], 0, {})


def _dag_node(ad: Ad) -> str | None:
    if isinstance(notes := ad.value("StructuredNotes"), dict):
        return Ad.of_json(notes).text("DAGNodeName")
    return ad.text("DAGNodeName") or (ad.text("LogNotes") or "").partition("DAG Node: ")[2] or None


def _start(ad: Ad) -> LogEvent:
    place = attributes.of_slot(ad.text("SlotName")) or _of_host(ad.text("ExecuteHost") or "")
    slot = Ad.of_json(props) if isinstance(props := ad.value("ExecuteProps"), dict) else ad
    place |= attributes.of_gpus(slot)
    return LogEvent("running", 0, place, provisional=attributes.resources(slot, prefix=""))


def _of_host(address: str) -> Event:
    host = _ADDRESS.match(address) or _ALIAS.search(address)
    return {"node": host[1]} if host else {}


def _eviction(ad: Ad) -> LogEvent:
    code, text = ad.whole("ReasonCode"), ad.text("Reason")
    if status := _exit(ad):  # it ended by itself, and its policy runs it again
        return _end_of_run("requeued", ad, status)
    if code == _HELD_BY_USER:
        return _end_of_run("held", ad, attributes.of_hold(text, code))
    if code == _REMOVED:
        return _end_of_run("cancelled", ad, attributes.of_removal(text))
    entry = _end_of_run("preempted", ad, {"reason": "preempted"})
    entry.is_unexplained = (code or 0) < _FIRST_VACATE_CODE
    return entry


def _exit(ad: Ad) -> Event:
    code = ad.value("ReturnValue")
    signal = ad.whole("TerminatedBySignal")
    return attributes.of_exit(code if type(code) is int else None, signal)


def _end_of_run(event: str, ad: Ad, fields: Event) -> LogEvent:
    clocks = _CPU_TIME.findall(ad.text("RunRemoteUsage") or "")
    seconds = [((int(d) * 24 + int(h)) * 60 + int(m)) * 60 + int(s) for d, h, m, s in clocks]
    own = attributes.resources(ad)
    if seconds:
        own["cpu_seconds_used"] = float(sum(seconds))
    if given := {label: text for name, label in _PROVISIONED if (text := ad.text(name))}:
        own["labels"] = given
    provisional = {"memory_used_bytes": used} if (used := _memory_usage(ad)) else {}
    return LogEvent(event, 0, merged(own, fields), provisional=provisional)


def _memory_usage(ad: Ad) -> int | None:
    return scaled(ad.amount("MemoryUsage"), MIB) or None
