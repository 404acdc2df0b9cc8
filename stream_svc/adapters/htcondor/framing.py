"""Recognizes logs and lists of ads, and splits them into records.

A record can hold secrets, so no reject has more of one than its ids.
"""

import json
import re
from collections.abc import Container, Iterable, Iterator
from itertools import chain
from typing import Any

import msgspec

from stream_svc.adapters.htcondor import xml_ads
from stream_svc.adapters.htcondor.classads import Ad, Source
from stream_svc.adapters.kit.base import Piece
from stream_svc.adapters.kit.text import as_text, lines_of, numbered_lines, numbered_stanzas
from stream_svc.codecs.json_split import split_json
from stream_svc.model.event import MAX_RECORD_BYTES, Reject

HEADER = re.compile(rb"(\d{3}) \((-?\d{1,10})\.(-?\d{1,10})\.-?\d{1,10}\) +(\S+(?: \d\S*)?) ?(.*)")
_ATTRIBUTE = re.compile(r"[ \t]*([A-Za-z_][\w.]*+)[ \t]*=(?!=)[ \t]*(.*)")
_FIRST_SYNTAX = re.compile(
    rb'^[ \t]*\w+ = |(\{\s*"|^[ \t]*[][{}][ \t,]*\r?$)|(<c>|<classads>)', re.MULTILINE
)
_OBJECT_END = rb"\}[ \t,\]]*|[ \t,[]*\{.*\}[ \t,\]]*|(?:<c>.*)?</c>[ \t]*|</classads>"
_LAST_LINE = {
    "htcondor-log": re.compile(rb"^(?:\.\.\.[ \t]*|" + _OBJECT_END + rb")\r?\n", re.MULTILINE),
    "htcondor-ads": re.compile(rb"^(?:\*\*\*.*|\]|" + _OBJECT_END + rb")\r?\n", re.MULTILINE),
}
_BLANK_AFTER_AN_ATTRIBUTE = re.compile(rb"^\w+ = .*\n[ \t]*\r?\n", re.MULTILINE)
_IDS = re.compile(
    rb'\b(?:ClusterId|ProcId|QDate|Cluster|Proc|EventTypeNumber|EventTime)"?\s*[:=]\s*"?[-\d:.T]+"?'
)
_OPENINGS = (b"{", b"<c>")
_decode_object = msgspec.json.Decoder(dict).decode
_BETWEEN_RECORDS = b" \t\r\n[],."
_MOST_PICKED_BY_HAND = 50
"""With -attributes, an ad has only the names that were asked for."""
_TOO_LONG = f"the record is longer than the limit of {MAX_RECORD_BYTES // 2**20} MiB"
_TEXT_EVENT = re.compile(
    rb"(?:^|\xbf)\d{3} \(-?\d+\.-?\d+\.-?\d+\) +[-/\d]+[ T]\d\d:\d\d:\d\d", re.MULTILINE
)
_NAME = re.compile(rb'"(\w+)"\s*:|(?:^|\xbf)[ \t]*(\w+) = ', re.MULTILINE)
_OF_A_JOB = {b"clusterid", b"procid", b"qdate", b"jobstatus", b"enteredcurrentstatus"}
_OF_A_SLOT = {b"slottype", b"slotid", b"totalslotcpus", b"partitionableslot", b"activity", b"cpus"}
_EARLY_IN_AN_AD = {b"condorversion", b"condorplatform"}
_STRAY = Reject("this text is not part of an HTCondor event or ad", None)


class TextRecord(msgspec.Struct):
    header: re.Match[bytes]
    body: list[bytes]
    """Each part has one line or several."""

    def lines(self) -> list[str]:
        """Those of the body that are not blank, stripped."""
        body = b"\n".join(self.body)
        if body.isascii():
            return [*filter(None, map(str.strip, body.decode().split("\n")))]
        return [as_text(line).strip() for _, line in lines_of(body, 1)]


def format_of(head: bytes) -> str | None:
    """None unless the file is HTCondor's."""
    if _TEXT_EVENT.search(head):
        return "htcondor-log"
    names = {(quoted or bare).lower() for quoted, bare in _NAME.findall(head)}
    names |= set(map(bytes.lower, xml_ads.NAME.findall(head)))
    if {b"job_id", b"event"} <= names and not names >= _EARLY_IN_AN_AD:
        return None  # the service's own events, with attributes as labels
    if {b"eventtypenumber", b"eventtime"} <= names:
        return "htcondor-log"
    is_slot = b"name" in names and len(names & _OF_A_SLOT) >= 2
    is_ads = is_slot or len(names & _OF_A_JOB) >= 2 or names >= _EARLY_IN_AN_AD
    return "htcondor-ads" if is_ads else None


def whole_records(format: str, data: bytes) -> int:
    patterns = [_LAST_LINE[format], *[_BLANK_AFTER_AN_ATTRIBUTE] * (format == "htcondor-ads")]
    return max((found.end() for p in patterns for found in p.finditer(data)), default=0)


def attribute_of(line: str) -> tuple[str, str] | None:
    found = _ATTRIBUTE.match(line)
    return (found[1].lower(), found[2].rstrip()) if found else None


def log_records(piece: Piece) -> Iterator[tuple[int, TextRecord | Ad | Reject]]:
    """Text, JSON and XML may follow each other: a log goes on when its format is changed."""
    return _without_title(piece, _log_records(piece))


def ads(piece: Piece, fetched: Container[str] | None = None) -> Iterator[tuple[int, Ad | Reject]]:
    syntax = _FIRST_SYNTAX.search(piece.stream.peek(2**16))
    if syntax and syntax[2]:
        return _xml_ads(piece)
    is_json = syntax and syntax[1]
    return _without_title(piece, _json_ads(piece, fetched) if is_json else _long_ads(piece))


def _without_title(piece: Piece, records: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    """A stretch of stray lines is one reject, or none if it only heads the file."""
    stray_at, is_head = None, piece.first_line == 1
    for line, record in records:
        if record is _STRAY:
            stray_at = stray_at or line
            continue
        if stray_at and not is_head:
            yield stray_at, _STRAY
        stray_at, is_head = None, False
        yield line, record
    if stray_at:
        yield stray_at, _STRAY


def _log_records(piece: Piece) -> Iterator[tuple[int, TextRecord | Ad | Reject]]:
    objects, xml = _Objects(None), xml_ads.XmlAds()
    record, first, size = None, 0, 0
    for number, stanza in numbered_stanzas(piece):
        if isinstance(stanza, Reject):
            yield number, Reject(_TOO_LONG, record.header[0][:200] if record else None)
            record = None
            continue
        line, _, below = stanza.partition(b"\n")
        if record and line.rstrip() == b"...":
            yield first, record
            record = None
            if below:
                yield from _other_records(objects, xml, number + 1, below)
        elif header := HEADER.match(line):
            if record:
                yield first, _cut_off(record)
            if xml.is_open or objects.is_open:
                yield from chain(xml.close(), objects.close())
            record, first, size = TextRecord(header, [below]), number, len(below)
        elif record and line not in _OPENINGS:
            if (size := size + len(stanza)) <= MAX_RECORD_BYTES:
                record.body.append(stanza)
        else:
            if record:
                yield first, _cut_off(record)
                record = None
            yield from _other_records(objects, xml, number, stanza)
    if record:
        yield first, _cut_off(record)
    yield from objects.close()
    yield from xml.close()


def _other_records(
    objects: "_Objects", xml: xml_ads.XmlAds, first: int, stanza: bytes
) -> Iterator[tuple[int, Ad | Reject]]:
    """What a log has outside its text events."""
    if xml.is_open and stanza.partition(b"\n")[0] in _OPENINGS:
        yield from xml.close()
    may_be_xml = xml.is_open or xml_ads.has_xml(stanza)
    for number, text in lines_of(stanza, first) if may_be_xml else [(first, stanza)]:
        if xml.is_open or xml_ads.is_xml(text):
            yield from objects.close()
            yield from xml.add(number, text)
        else:
            yield from objects.add(number, text)


def _xml_ads(piece: Piece) -> Iterator[tuple[int, Ad | Reject]]:
    xml = xml_ads.XmlAds()
    for number, line in numbered_lines(piece):
        if isinstance(line, Reject):
            yield number, Reject(_TOO_LONG, None)
        else:
            yield from xml.add(number, line)
    yield from xml.close()


def _cut_off(record: TextRecord) -> Reject:
    return Reject('the event is cut off: no line "..." ends it', ids_of(record))


def ids_of(record: TextRecord) -> bytes:
    return record.header.string[: record.header.end(4)][:200]


def _json_ads(piece: Piece, fetched: Container[str] | None) -> Iterator[tuple[int, Ad | Reject]]:
    objects = _Objects(fetched)
    for number, stanza in numbered_stanzas(piece):
        if isinstance(stanza, Reject):
            yield number, Reject(f"{_TOO_LONG}: print one ad to a line, with -jsonl", None)
        else:
            yield from objects.add(number, stanza)
    yield from objects.close()


class _Objects:
    """Gathers lines of JSON. HTCondor's own layout is quick; any other takes the general path."""

    def __init__(self, fetched: Container[str] | None) -> None:
        self._fetched = fetched
        self._stanzas: list[tuple[int, bytes]] = []

    @property
    def is_open(self) -> bool:
        return bool(self._stanzas)

    def add(self, number: int, stanza: bytes) -> Iterable[tuple[int, Ad | Reject]]:
        line, _, below = stanza.partition(b"\n")
        is_last = line[:1] == b"}" or (line[:1] == b"{" and line.rstrip(b" ,")[-1:] == b"}")
        if not is_last and (self._stanzas or line.strip(_BETWEEN_RECORDS)):
            self._stanzas.append((number, stanza))
            return ()
        if is_last:
            self._stanzas.append((number, line))
        records = self.close()
        if rest := below.lstrip(_BETWEEN_RECORDS):  # the next object is indented
            start = below.rfind(b"\n", 0, -len(rest)) + 1
            self._stanzas.append((number + 1 + below.count(b"\n", 0, start), below[start:]))
        return records

    def close(self) -> Iterable[tuple[int, Ad | Reject]]:
        if not self._stanzas:
            return ()
        stanzas, self._stanzas = self._stanzas, []
        try:
            text = b"\n".join([stanza for _, stanza in stanzas])
            values = _decode_object(text.rstrip(_BETWEEN_RECORDS))
        except (msgspec.MsgspecError, UnicodeError, RecursionError):
            lines = [line for first, stanza in stanzas for line in lines_of(stanza, first)]
            records = split_json(line + b"\n" for _, line in lines)
            return ((lines[at - 1][0], self._ad(r)) for at, r in records if r.strip(b"[], "))
        return [(stanzas[0][0], Ad.of_json(values, self._fetched))]

    def _ad(self, record: bytes) -> Ad | Reject:
        if not record.startswith(b"{"):
            return _STRAY
        try:
            return Ad.of_json(json.loads(as_text(record), strict=False), self._fetched)
        except (ValueError, RecursionError):
            return Reject("the record is cut off, or is not valid JSON", _ids_in(record))


def _ids_in(record: bytes) -> bytes | None:
    return b", ".join(_IDS.findall(record)[:8])[:400] or None


def _long_ads(piece: Piece) -> Iterator[tuple[int, Ad | Reject]]:
    """A paragraph that repeats none of the names before it continues their ad."""
    first, values = 0, dict[str, Any]()
    for number, paragraph in chain(_paragraphs(piece), [(0, None)]):
        if isinstance(paragraph, dict) and values and values.keys().isdisjoint(paragraph):
            values |= paragraph
            continue
        if values:
            yield first, _whole_ad(values)
        first, values = number, paragraph if isinstance(paragraph, dict) else {}
        if isinstance(paragraph, Reject):
            yield number, paragraph


def _whole_ad(values: dict[str, Any]) -> Ad | Reject:
    """Nothing marks an ad's end. But a whole job's names, which come sorted, go on past T."""
    if len(values) > _MOST_PICKED_BY_HAND and "clusterid" in values and max(values) < "t":
        return _reject("the ad is cut off: its last attributes are missing", values)
    return Ad(values)


def _reject(reason: str, values: dict[str, Any]) -> Reject:
    ids = "\n".join(f"{n} = {values.get(n.lower())}" for n in ("ClusterId", "ProcId"))
    return Reject(reason, _ids_in(ids.encode()))


def _paragraphs(piece: Piece) -> Iterator[tuple[int, dict[str, Any] | Reject | None]]:
    """None is a sure end of an ad: a history file's banner, or a gap in double-spaced text."""
    first = previous = 0
    values: dict[str, Any] = {}
    problem = None
    for number, line in chain(numbered_lines(piece, comments=True), [(0, b"***")]):
        is_banner = isinstance(line, bytes) and line.startswith((b"***", b"-- "))
        if values and (is_banner or number > previous + 1):
            yield first, _reject(problem, values) if problem else values
            values, problem = {}, None
        if is_banner or number > previous + 3:
            yield number, None
        previous = number
        # No attribute that is read is too long for a line, but an environment can be.
        if is_banner or isinstance(line, Reject):
            continue
        if attribute := attribute_of(as_text(line)):
            name, value = attribute
            first = first if values else number
            if name in ("clusterid", "procid", "globaljobid") and values.get(name, value) != value:
                problem = "two ads run together: the first is cut off"
            values[name] = Source(value)
        elif values:
            problem = "the ad has a line that is not of the form Name = value"
        else:
            yield number, _STRAY
