"""Ads in XML, as in a log with `log_xml = true` and in the output of `condor_history -xml`."""

import re
from collections.abc import Iterable, Iterator
from typing import Any
from xml.etree import ElementTree

from stream_svc.adapters.htcondor.classads import Ad, Source
from stream_svc.adapters.kit.text import as_text
from stream_svc.model.event import MAX_RECORD_BYTES, Reject

NAME = re.compile(rb'<a n="(\w+)">')
_EDGE = re.compile(rb"(</?c>)")
_MARKUP = re.compile(rb"<(?:c>|\?xml|!DOCTYPE|/?classads)")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")  # HTCondor writes them, and XML forbids it
_BAD = Reject("the record is cut off, or is not valid XML", None)


def is_xml(line: bytes) -> bool:
    return bool(_MARKUP.match(line.lstrip()))


def has_xml(text: bytes) -> bool:
    return bool(_MARKUP.search(text))


class XmlAds:
    """Gathers lines into ads. Only each `<c>` element is parsed, so no entity can be declared."""

    def __init__(self) -> None:
        self._first = self._depth = self._size = 0
        self._parts: list[bytes] = []

    @property
    def is_open(self) -> bool:
        return self._depth > 0

    def add(self, number: int, line: bytes) -> Iterator[tuple[int, Ad | Reject]]:
        if line.startswith(b"<c>"):  # one within another is indented
            yield from self.close()
        for part in _EDGE.split(line + b"\n"):
            if part == b"<c>":
                self._first = self._first if self._depth else number
                self._depth += 1
            if self._depth:
                self._size += len(part)
                self._parts += [part] * (self._size <= MAX_RECORD_BYTES)
                self._depth -= part == b"</c>"
                if not self._depth:
                    yield from self.close()

    def close(self) -> Iterable[tuple[int, Ad | Reject]]:
        text, self._parts, self._depth, self._size = b"".join(self._parts), [], 0, 0
        if not text:
            return ()
        try:
            root = ElementTree.fromstring(_CONTROL.sub(" ", as_text(text)))
            return [(self._first, Ad.of_json(_value(root)))]
        except (ElementTree.ParseError, RecursionError):
            return [(self._first, _BAD)]


def _value(element: ElementTree.Element) -> Any:
    match element.tag:
        case "c":
            return {a.get("n", ""): _value(a[0]) for a in element if len(a)}
        case "l":
            return list(map(_value, element))
        case "s" | "at":
            return element.text or ""
        case "b":
            return element.get("v") == "t"
        case "i" | "r" | "e":
            return Source(element.text or "undefined")
    return None
