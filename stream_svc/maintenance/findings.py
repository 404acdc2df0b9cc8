"""What can be wrong with a lake, and what to do about each."""

import re
from enum import StrEnum
from typing import NamedTuple

from stream_svc.errors import HaltError
from stream_svc.lake.format import Published, StateFile, checksum
from stream_svc.lake.store import Store

KEY = "_meta/ended-twice.txt"
_LINE = re.compile(r"^ended twice: ([0-9]{4}-[0-9]{2}-[0-9]{2}) has ([0-9]{1,18})\b", re.MULTILINE)


def finding_text(date: str, count: int, examples: list[str]) -> str:
    return f"{date} has {count}: {'; '.join(examples)}{'; and more' * (count > len(examples))}"


async def acknowledged_counts(store: Store) -> dict[str, int]:
    """By date. The file has lines of `verify`'s output, and any other line is a remark."""
    text = (await store.get(KEY) or b"").decode("utf-8-sig", errors="replace")
    return dict(sorted((date, int(count)) for date, count in _LINE.findall(text)))


class Kind(StrEnum):
    MISSING = "missing"
    DAMAGED = "damaged"
    STRAY = "stray"
    UNFINISHED = "unfinished"
    DOUBLED = "doubled"
    ENDED_TWICE = "ended twice"
    UNBALANCED = "unbalanced"


class Finding(NamedTuple):
    kind: Kind
    text: str
    """Names the file, the stream or the job."""


_RESTORE = "Restore the file from a backup, or build a new lake from Kafka or the original files."
REMEDIES = {
    Kind.MISSING: _RESTORE,
    Kind.DAMAGED: _RESTORE,
    Kind.STRAY: "Move the file out of the lake; but if commits were lost, put those back instead.",
    Kind.UNFINISHED: "No row is lost, but a glob lacks some: run `stream-svc compact`.",
    Kind.DOUBLED: "A glob has rows twice. `stream-svc compact` removes files that were already "
    "merged; otherwise build a new lake.",
    Kind.ENDED_TWICE: "They came by two ways, or again after --dedup-window, and both rows stay. "
    f"Bill each once, then acknowledge them: add the lines above to {KEY} in the "
    "lake. Use `forward --since` where a backfill meets a live feed.",
    Kind.UNBALANCED: "Restore _meta/ and the tables from one backup, or build a new lake.",
}


def unreadable(error: HaltError) -> Finding:
    """Raises it again for a newer format, which a backup must not be restored over."""
    if str(error).endswith("upgrade stream-svc"):
        raise error
    return Finding(Kind.DAMAGED, str(error))


def flaw_of(key: str, data: bytes | None, committed: Published | StateFile) -> Finding | None:
    if data is None:
        return Finding(Kind.MISSING, f"{key} was committed, and is not there")
    if len(data) != committed.size_bytes:
        sizes = f"{len(data):,} bytes, and was committed with {committed.size_bytes:,}"
        return Finding(Kind.DAMAGED, f"{key} has {sizes}")
    if checksum(data) != committed.sha256:
        return Finding(Kind.DAMAGED, f"{key} does not have the checksum that was committed")
    return None
