"""The lake's stored format: its names and its commit record."""

import re
from functools import lru_cache
from hashlib import sha256
from typing import Literal, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from stream_svc.errors import HaltError
from stream_svc.model.topic_identity import TopicIdentity

FORMAT_VERSION = 5
LAKE_KEY = "_meta/lake.json"
INGEST_STREAM = "ingest"
COMPACTED = "compacted"
"""Stands for the stream in the name of a merged file."""
MIXED = 0
"""Stands for the incarnation of corrected rows that may be of several."""
MANIFESTS_FOLDER = "_meta/manifests"
TOPICS_FOLDER = "_meta/topics"
COMPACTION_FOLDER = "_meta/compaction"
MERGES_STAGED_FOLDER = f"{COMPACTION_FOLDER}/staged"
REWRITES_FOLDER = "_meta/rewrites"
AMENDMENTS_FOLDER = "_meta/amendments"
IMPORTS_FOLDER = "_meta/imports"
INDEX_FOLDER = "_meta/index"
CORRECTED_FOLDER = "_meta/corrected"
CORRECTED_KEY = f"{CORRECTED_FOLDER}/commits/{1:020}.json"
"""Marks a corrected lake. Earlier releases take it for a stream's commit, and refuse its format."""

Thresholds = tuple[float, float, float]
StatePart = Literal["held", "jobs", "seen", "note"]
"""The stored names of the reorder buffer, the jobs, the dedup index and side state."""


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
    """Of side state: state that is not the engine's, and is replaced whole. It is zstd."""
    offset: int | None = None
    """Where it starts, if `key` is a bundle of several files."""

    def within(self, stored: bytes | None) -> bytes | None:
        """Its own part of what is stored at `key`."""
        if stored is None or self.offset is None:
            return stored
        return stored[self.offset : self.offset + self.size_bytes]


class DataFile(msgspec.Struct, frozen=True):
    staged: str
    visible: str
    rows: int
    size_bytes: int
    sha256: str

    def published(self, written_at: float | None) -> "Published":
        return Published(self.visible, self.rows, self.size_bytes, self.sha256, written_at)


class Published(msgspec.Struct, frozen=True):
    """A file of a table, as it was committed."""

    visible: str
    rows: int
    size_bytes: int
    sha256: str
    written_at: float | None = None


class Manifest(Versioned, frozen=True, kw_only=True):
    """Keeps the checksums of one stream's files of one date, once their commits are deleted."""

    files: tuple[Published, ...]


class Merged(Published, frozen=True, kw_only=True):
    streams: tuple[str, ...]
    """Whose rows it has. Never two incarnations of a partition: no column tells those apart."""
    memory_bytes: int


class Covered(msgspec.Struct, frozen=True):
    """A stream's files of one folder, up to and including this number, have been merged."""

    seq: int = 0
    rows: int = 0


class Intent(Versioned, frozen=True, kw_only=True):
    """One rewrite of one folder of a table, and the sum of those before it."""

    seq: int = 0
    """Also the number of its last new file. It skips the numbers of any others."""
    follows: int = 0
    files: tuple[Merged, ...] = ()
    sources: dict[str, str] = {}
    """Where each of its new files is staged."""
    staged: str = ""
    """Up to format 3, the source of the last of `files`."""
    covered: dict[str, Covered] = {}
    added: int = 0
    removed: int = 0
    """Like `added`, rows by all corrections. With `covered`, they add up to those of `files`."""
    correction: int = 0
    """The last that changed the folder."""

    def outputs(self) -> list[tuple[str, Merged]]:
        """Its new files, each with its source."""
        if self.staged:
            return [(self.staged, self.files[-1])]
        return [(self.sources[f.visible], f) for f in self.files if f.visible in self.sources]

    def replaces(self, visible: str) -> bool:
        """Whether that file's rows are in one of `files` instead."""
        stream, seq = origin_of(visible)
        if stream == COMPACTED:
            return seq < self.seq and all(file.visible != visible for file in self.files)
        return stream in self.covered and seq <= self.covered[stream].seq


class SourcePosition(msgspec.Struct, frozen=True, kw_only=True):
    """How far a stream has read. The offsets are null for `ingest`, and before any record."""

    first_offset: int | None = None
    next_offset: int | None = None
    anchor: Anchor | None = None
    partition_count: int | None = None
    gaps: tuple[tuple[int, int], ...] = ()
    """Offsets that were skipped: from the first, up to but not including the second."""
    closed: bool = False
    """A later incarnation has taken over, and the reorder buffer has been applied."""


class Commit(Versioned, frozen=True, kw_only=True):
    """All that is needed to resume a stream. Its counts run from the stream's start."""

    seq: int = 0
    token: str = ""
    committed_at: float | None = None
    progress: SourcePosition = SourcePosition()
    arrival_clock_micros: int = -1
    records: dict[str, int] = {}
    """By result, and `read` for all of them. The difference is in the reorder buffer."""
    rows: dict[str, dict[str, int]] = {}
    """By table and date."""
    state: tuple[StateFile, ...] = ()
    files: tuple[DataFile, ...] = ()
    recent: tuple[Published, ...] | None = None
    """The files that no manifest has yet, `files` included. Null if its writer kept none."""
    corrections: int = 0
    """The state has taken in the amendments of the corrections up to this one."""
    thresholds: tuple[Thresholds, Thresholds] | None = None
    """Its writer's --flops-thresholds and --memory-thresholds, which a replay needs."""


class Resumption(msgspec.Struct, frozen=True):
    """Where `--resume-at` made a stream go on, in a partition that lacked its anchor."""

    next_offset: int
    kafka_offset: int
    anchor: Anchor | None
    """The last record that the partition had before there. It replaces the stream's."""


class Route(msgspec.Struct, frozen=True):
    """Leads a partition into a stream."""

    incarnation: int
    shift: int = 0
    """Added to Kafka's offsets, so that a stream's run on in a mirror that numbers them anew."""
    anchored_from: int = 0
    """An earlier anchor now has this offset: the mirror lacks the markers that followed it."""
    resumed: Resumption | None = None

    def renumbered(self, progress: SourcePosition) -> SourcePosition:
        if self.resumed and progress.anchor and progress.anchor.offset < self.resumed.next_offset:
            progress = replace(progress, anchor=self.resumed.anchor)
        if (
            not (self.anchored_from and progress.anchor)
            or progress.anchor.offset >= self.anchored_from
        ):
            return progress
        return replace(progress, anchor=replace(progress.anchor, offset=self.anchored_from))


class Binding(Versioned, frozen=True, kw_only=True):
    """Which topic of this name the lake reads, and into which streams."""

    topic: str
    seq: int = 0
    identity: TopicIdentity = TopicIdentity()
    incarnation: int
    routes: dict[int, Route] = {}
    """Of the partitions whose streams carry on from an earlier binding."""

    def route(self, partition: int) -> Route:
        return self.routes.get(partition, Route(self.incarnation))

    def stream(self, partition: int) -> str:
        return kafka_stream(self.topic, partition, self.route(partition).incarnation)

    def has_left(self, stream: str) -> bool:
        """Whether that is a stream of this topic that no partition leads into any more."""
        topic, partition = kafka_partition(stream) or (None, 0)
        return topic == self.topic and kafka_incarnation(stream) < self.route(partition).incarnation


class Origin(NamedTuple):
    stream: str
    seq: int


class StagedOutput(NamedTuple):
    folder: str
    seq: int
    """The first number that its intent takes."""
    correction: int | None
    """For a correction's, the one before that."""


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


def checksum(data: bytes) -> str:
    return sha256(data).hexdigest()


def kafka_stream(topic: str, partition: int, incarnation: int) -> str:
    # The prefix keeps a topic like _jobs from giving files that readers take for hidden.
    return f"kafka-{topic}-p{partition}-i{incarnation}"


def kafka_partition(stream: str) -> tuple[str, int] | None:
    match = re.fullmatch(r"kafka-(.+)-p([0-9]+)-i[0-9]+", stream)
    return (match[1], int(match[2])) if match else None


def kafka_incarnation(stream: str) -> int:
    return int(stream.rpartition("-i")[2])


def binding_key(topic: str, seq: int) -> str:
    return f"{TOPICS_FOLDER}/{topic}-{seq:06}.json"


def topic_bound_by(key: str) -> str | None:
    match = re.fullmatch(rf"{TOPICS_FOLDER}/(.+)-[0-9]{{6}}\.json", key)
    return match[1] if match else None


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


def table_folder(table: str, date: str) -> str:
    return f"{table}/date={date}"


def visible_key(table: str, date: str, stream: str, seq: int) -> str:
    return f"{table_folder(table, date)}/{stream}-{seq:010}.parquet"


@lru_cache(maxsize=2**14)
def origin_of(visible: str) -> Origin:
    """Which commit published a file. The stream is empty for a name that no commit gives."""
    match = re.fullmatch(r"[^/]+/date=[^/]+/([^/]+)-([0-9]{10})\.parquet", visible)
    return Origin(match[1], int(match[2])) if match else Origin("", 0)


def streams_of(file: Published) -> tuple[str, ...]:
    return file.streams if isinstance(file, Merged) else (origin_of(file.visible).stream,)


def folder_of(key: str) -> str:
    return key.rpartition("/")[0]


def date_of(visible: str) -> str:
    return visible.partition("/date=")[2].partition("/")[0]


def manifests_folder(date: str) -> str:
    return f"{MANIFESTS_FOLDER}/date={date}"


def manifest_key(date: str, stream: str, seq: int) -> str:
    return f"{manifests_folder(date)}/{seq:020}-{stream}.json"


def intent_key(folder: str, seq: int) -> str:
    return f"{COMPACTION_FOLDER}/{folder}/{seq:020}.json"


def staged_output_key(folder: str, seq: int, token: str, correction: int | None) -> str:
    after = "" if correction is None else f".c{correction}"
    return f"{MERGES_STAGED_FOLDER}/{seq:020}-{token}-{folder.replace('/', '-')}{after}.bin"


def staged_output_of(key: str) -> StagedOutput | None:
    name = r"/([0-9]{20})-[0-9a-f]+-(\w+)-(date=[0-9-]+)(?:\.c([0-9]+))?\.[^/]+$"
    if not (match := re.search(name, key)):
        return None
    correction = int(match[4]) if match[4] else None
    return StagedOutput(f"{match[2]}/{match[3]}", int(match[1]), correction)
