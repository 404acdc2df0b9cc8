"""One line of the log: `MM/DD/YYYY HH:MM:SS;type;id;key=value ...`."""

import re
from datetime import datetime
from typing import NamedTuple

from stream_svc.adapters.kit.values import instant
from stream_svc.errors import BadRecordError

LINE = re.compile(
    r"(\d\d)/(\d\d)/(\d{4}) (\d\d):(\d\d):(\d\d)(?:\.\d+)?;([A-Za-z]);([^;\s]{1,512})(?:;(.*))?",
    re.ASCII | re.DOTALL,
)
NO_RECORD = "the line is not `MM/DD/YYYY HH:MM:SS;type;id;...`"
# Torque does not quote, so a bare value goes on until the next key.
_PAIR = re.compile(
    r"""(?<!\S)([\w.-]+)=(?:"([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S*(?: +(?![\w.-]+=)\S+)*))"""
)
_BEFORE_THE_NAME = ("user", "group")
_WRITTEN_AT = {"Q": "qtime", "S": "start", "E": "end", "R": "end"}


class Record(NamedTuple):
    stamp: datetime
    """In the server's zone."""
    type: str
    job_id: str
    text: str

    def pairs(self) -> dict[str, str]:
        """A job's name can look like more pairs, so the pair that is further from it wins."""
        found = [(key, a or b or c) for key, a, b, c in _PAIR.findall(self.text)]
        return dict(found) | {key: v for key, v in reversed(found) if key in _BEFORE_THE_NAME}

    def own_time(self, pairs: dict[str, str]) -> int | None:
        """When it was written, by a field that needs no zone."""
        return instant(pairs.get(_WRITTEN_AT.get(self.type, "")))


def parse(line: str) -> Record:
    """Raises BadRecordError."""
    if not (match := LINE.fullmatch(line.strip())):
        raise BadRecordError(NO_RECORD)
    month, day, year, hour, minute, second = map(int, match.groups()[:6])
    try:
        stamp = datetime(year, month, day, hour, minute, second)  # noqa: DTZ001
    except ValueError as error:
        raise BadRecordError(f"the date is not MM/DD/YYYY HH:MM:SS: {error}") from None
    if not 1970 < year < 2100:
        raise BadRecordError(f"the year {year} is outside 1971 to 2099")
    return Record(stamp, match[7], match[8], match[9] or "")
