"""Rejects by cause, with none of the values that their reasons quote."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from stream_svc.model.event import FIELDS

_MOST_CAUSES, _LONGEST_REASON = 100, 300
_OTHER_CAUSES = "other causes"
_QUOTATION_START = re.compile(r"""(?<!\w)b?['"]|[\[{]|\b[\w.]+\(""")
_QUOTATION_ENDS = ("'", '"', "]", "}", "...")
_SUGGESTION = re.compile(r": did you mean '\w+'\?$")
_BARE_NUMBER = re.compile(
    rf"\b((?:{'|'.join(FIELDS)}|deadline_at|replicas_\w+)(?: is)?) -?\d[^\s:]*"
)
_PLACE_OR_SIZE = re.compile(r"(?:(?<=character )|(?<=byte )|(?<=after )|(?<=has )|^)\d+")


class RecentReject(NamedTuple):
    topic: str
    partition: int
    offset: int
    received_at: int
    reason: str


class RejectCauses:
    def __init__(self) -> None:
        self._causes: dict[str, tuple[int, RecentReject]] = {}

    def add(self, rejects: Iterable[RecentReject]) -> None:
        for reject in rejects:
            cause = cause_of(reject.reason)
            if cause not in self._causes and len(self._causes) >= _MOST_CAUSES:
                cause = _OTHER_CAUSES
            count, _ = self._causes.get(cause, (0, None))
            self._causes[cause] = count + 1, reject._replace(reason=cause)

    def most_common(self) -> list[tuple[int, RecentReject]]:
        """Each cause's count and its latest reject. Any thread may ask."""
        return sorted(self._causes.copy().values(), key=lambda one: (-one[0], one[1].reason))


def cause_of(reason: str) -> str:
    return _PLACE_OR_SIZE.sub("…", without_quotations(reason))


def without_quotations(reason: str) -> str:
    """A reason quotes the bad value, which may be a secret, and the page has no login.

    A long quotation is cut before its closing mark, so all from the first mark to the last goes.
    """
    suggestion = match[0] if (match := _SUGGESTION.search(reason[-100:])) else ""
    text = reason.removesuffix(suggestion)[: 10 * _LONGEST_REASON]
    if start := _QUOTATION_START.search(text):
        rest = text[start.end() :]
        # Unless a call such as Decimal(1) is quoted, a parenthesis is the reason's own.
        marks = (*_QUOTATION_ENDS, ")") if start[0].endswith("(") else _QUOTATION_ENDS
        ends = [rest.rindex(mark) + len(mark) for mark in marks if mark in rest]
        is_whole = ends and len(reason) <= 10 * _LONGEST_REASON
        text = text[: start.start()] + "…" + (rest[max(ends) :] if is_whole else "")
    return _BARE_NUMBER.sub(r"\1 …", text)[:_LONGEST_REASON] + suggestion
