"""The lake's stored format: its names and its commit record."""

import re
from typing import Literal, TypeVar

import msgspec

from stream_svc.errors import HaltError

FORMAT_VERSION = 1
LAKE_KEY = "_meta/lake.json"
INGEST_STREAM = "ingest"

StatePart = Literal["held", "jobs", "seen", "note"]


class Versioned(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION


class LakeInfo(Versioned, frozen=True, kw_only=True):
    lake_id: str


class Anchor(msgspec.Struct, frozen=True):
    """The last record that was read. Another record at its offset means another topic."""

    offset: int
    timestamp_micros: int
    value_hash: str


class StateFile(msgspec.Struct, frozen=True):
    part: StatePart
    key: str
    size_bytes: int
    sha256: str
    snapshot: bool
    name: str = ""
    """Of a note: state that is not the engine's, and is replaced whole. It is zstd."""


class DataFile(msgspec.Struct, frozen=True):
    staged: str
    visible: str
    rows: int
    size_bytes: int
    sha256: str


class Progress(msgspec.Struct, frozen=True, kw_only=True):
    """How far a stream has read. The offsets are null for `ingest`, and before any record."""

    next_offset: int | None = None
    anchor: Anchor | None = None
    partition_count: int | None = None
    gaps: tuple[tuple[int, int], ...] = ()
    """Offsets that were skipped: from the first, up to but not including the second."""


class Commit(Versioned, frozen=True, kw_only=True):
    """All that is needed to resume a stream. Its counts run from the stream's start."""

    seq: int = 0
    token: str = ""
    committed_at: float | None = None
    progress: Progress = Progress()
    arrival_clock_micros: int = -1
    records: dict[str, int] = {}
    """By result, and `read` for all of them. The difference is still held."""
    rows: dict[str, dict[str, int]] = {}
    """By table and date."""
    state: tuple[StateFile, ...] = ()
    files: tuple[DataFile, ...] = ()


V = TypeVar("V", bound=Versioned)


def encode(record: Versioned) -> bytes:
    return msgspec.json.encode(record)


def decode(key: str, data: bytes, kind: type[V]) -> V:
    try:
        version = msgspec.json.decode(data, type=Versioned).format_version
        if version > FORMAT_VERSION:
            raise HaltError(
                f"{key} has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}: upgrade stream-svc"
            )
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise HaltError(f"{key} is damaged ({error}): put an intact copy of it back") from None


def kafka_stream(topic: str, partition: int, incarnation: int) -> str:
    # The prefix keeps a topic like _jobs from giving files that readers take for hidden.
    return f"kafka-{topic}-p{partition}-i{incarnation}"


def commits_folder(stream: str) -> str:
    return f"_meta/{stream}/commits"


def commit_key(stream: str, seq: int) -> str:
    return f"{commits_folder(stream)}/{seq:020}.json"


def staged_folder(stream: str) -> str:
    return f"_meta/{stream}/staged"


def staged_key(stream: str, seq: int, token: str, index: int) -> str:
    return f"{staged_folder(stream)}/{seq:020}-{token}-{index}.bin"


def seq_of(key: str) -> int | None:
    """The number of a commit or of a staged object; None for a file that is neither."""
    digits = key.rpartition("/")[2][:20]
    return int(digits) if len(digits) == 20 and digits.isdecimal() else None


def visible_key(table: str, date: str, stream: str, seq: int) -> str:
    return f"{table}/date={date}/{stream}-{seq:010}.parquet"


def published_by(visible: str, stream: str) -> int:
    """The number of the stream's commit that published a file; 0 if it is not the stream's."""
    match = re.search(rf"/{re.escape(stream)}-([0-9]+)\.parquet$", visible)
    return int(match[1]) if match else 0


def date_of(visible: str) -> str:
    return visible.partition("/date=")[2].partition("/")[0]
