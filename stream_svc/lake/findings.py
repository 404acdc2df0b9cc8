"""What can be wrong with a lake, and what to do about each."""

import re
from enum import StrEnum
from typing import NamedTuple

from stream_svc.errors import HaltError
from stream_svc.lake.format import Published, StateFile, checksum
from stream_svc.lake.store import Store

ACKNOWLEDGED_KEY = "_meta/ended-twice.txt"
_LINE = re.compile(r"^ended twice: ([0-9]{4}-[0-9]{2}-[0-9]{2}) has ([0-9]{1,18})\b", re.MULTILINE)


class FindingKind(StrEnum):
    MISSING = "missing"
    DAMAGED = "damaged"
    STRAY = "stray"
    UNFINISHED = "unfinished"
    DOUBLED = "doubled"
    ENDED_TWICE = "ended twice"
    UNBALANCED = "unbalanced"
    WRONG = "wrong"
    BILL = "closed bill"


class Finding(NamedTuple):
    kind: FindingKind
    text: str
    """Names the file, the stream or the job."""


_RESTORE = "Restore the file from a backup, or build a new lake from Kafka or the original files."
REMEDIES = {
    FindingKind.MISSING: _RESTORE,
    FindingKind.DAMAGED: _RESTORE,
    FindingKind.STRAY: "Move the file out of the lake; but if commits were lost, put those back "
    "instead.",
    FindingKind.UNFINISHED: "No row is lost, but a glob lacks some: run `stream-svc compact`.",
    FindingKind.DOUBLED: "A glob has rows twice. `stream-svc compact` removes files that were "
    "already merged; otherwise build a new lake.",
    FindingKind.ENDED_TWICE: "Run `stream-svc repair`. If their events have expired, both rows "
    f"stay: bill each once, and add the lines above to {ACKNOWLEDGED_KEY} in the lake.",
    FindingKind.WRONG: "A bill would be wrong. Run `stream-svc repair`.",
    FindingKind.BILL: "Restore the file from a backup: nothing can recompute a closed bill.",
    FindingKind.UNBALANCED: "Restore _meta/ and the tables from one backup, or build a new lake.",
}


def unreadable(error: HaltError) -> Finding:
    """Raises it again for a newer format, which a backup must not be restored over."""
    if str(error).endswith("upgrade stream-svc"):
        raise error
    return Finding(FindingKind.DAMAGED, str(error))


def damage_of(key: str, data: bytes | None, committed: Published | StateFile) -> Finding | None:
    if data is None:
        return Finding(FindingKind.MISSING, f"{key} was committed, and is not there")
    is_bundled = isinstance(committed, StateFile) and committed.offset is not None
    if len(data) != committed.size_bytes and not is_bundled:
        sizes = f"{len(data):,} bytes, and was committed with {committed.size_bytes:,}"
        return Finding(FindingKind.DAMAGED, f"{key} has {sizes}")
    if checksum(data) != committed.sha256:
        return Finding(FindingKind.DAMAGED, f"{key} does not have the checksum that was committed")
    return None


def ended_twice_text(date: str, count: int, examples: list[str]) -> str:
    return f"{date} has {count}: {'; '.join(examples)}{'; and more' * (count > len(examples))}"


async def acknowledged_counts(store: Store) -> dict[str, int]:
    """The jobs that an administrator knows to have ended twice, counted by date.

    One more such job is then a finding again. The file has lines of `verify`'s output, and any
    other line is a remark.
    """
    text = (await store.get(ACKNOWLEDGED_KEY) or b"").decode("utf-8-sig", errors="replace")
    return dict(sorted((date, int(count)) for date, count in _LINE.findall(text)))
