"""What every adapter is given, and what it gives."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from datetime import tzinfo
from io import BufferedReader, BytesIO
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from stream_svc.codecs.context import KafkaRecord
from stream_svc.codecs.decoder import Mappings
from stream_svc.codecs.lenient import Event
from stream_svc.columnar.arrays import Ints
from stream_svc.model.auxiliary import AuxiliaryRecord
from stream_svc.model.event import Reject

ENDINGS = ("succeeded", "failed", "cancelled")
"""The events that end a job."""
ON_A_NODE = ("running", "suspended", "resumed")
"""The events after which a job holds a node."""


@dataclass(frozen=True)
class Options:
    """The user's settings for reading a scheduler's files."""

    cluster: str | None = None
    """Set only if the user gave one."""
    zone: tzinfo | None = None
    columns: tuple[str, ...] = ()
    """The columns of a table that has no header."""
    keep_attributes: tuple[str, ...] = ()
    """Further attributes of the scheduler's to keep in `labels`."""
    mappings: Mappings = field(default_factory=dict)
    keeps_payloads: bool = True


@dataclass
class Remarks:
    """Notices for the user. Each is shown once, however often it happened."""

    passed_over: Counter[str] = field(default_factory=Counter)
    """By description, such as "Celery event type task-foo"."""
    warnings: Counter[str] = field(default_factory=Counter)
    understood: set[str] = field(default_factory=set)
    """Sources that had a good record, even if it gave no event."""
    assumed_utc: bool = False
    skipped: int = 0
    """The records of which a mapping made no row."""
    extra: int = 0
    """What a mapping made beyond one event, reject or auxiliary record of each of the others."""


@dataclass(frozen=True)
class Piece:
    """A whole file, the next whole records of a growing one, or one message of a broker."""

    format: str
    source: str
    stream: BufferedReader
    """Decompressed."""
    written_at: int
    """In microseconds: when the file was last changed or the message was sent; else now."""
    first_line: int = 1
    """1 at the start of a file, and for a message."""
    is_message: bool = False
    """A message holds one record, without the framing that it has in a file."""
    record: KafkaRecord | None = None
    """The whole message, if it is for a mapping."""

    @classmethod
    def of_bytes(cls, format: str, source: str, data: bytes, written_at: int) -> "Piece":
        """A piece for bytes that are already in memory, such as a command's output."""
        return cls(format, source, BufferedReader(BytesIO(data)), written_at)

    @property
    def starts_a_file(self) -> bool:
        return self.first_line == 1 and not self.is_message

    def reject(self, line: int, reason: str, payload: bytes | None = None) -> "Translated":
        """Refuse the record at this line. The payload is stored, so it must hold no secret."""
        return Translated(self.source, line, Reject(reason, payload))


class Translated(NamedTuple):
    """One event, reject or auxiliary record, with the place that it was read from.

    An event has its fields' own types, and times in microseconds. The caller checks its limits.
    """

    source: str
    line: int
    value: Event | Reject | AuxiliaryRecord


class Columns(NamedTuple):
    """Many events at once, in the schema `EVENT`."""

    source: str
    lines: Ints
    events: pa.RecordBatch


Item = Translated | Columns


class Command(NamedTuple):
    """A program for the forwarder to run. It is sent the output. If it fails, the poll ends."""

    arguments: tuple[str, ...]
    environment: dict[str, str] | None = None
    """Added to the forwarder's own."""


Poll = Generator[Command | Item, bytes, None]
"""It yields a command and is sent its output, or it yields what it has found."""


class Adapter(ABC):
    """Translates all of one scheduler's formats, so that it can combine them.

    A call reads its files, then flushes. A live feed repeats: read what is new, poll, flush. `save`
    follows a flush. A bad record becomes a Reject; only a file that cannot be read at all,
    such as one that lacks a column, raises ServiceError.
    """

    name: ClassVar[str]
    formats: ClassVar[tuple[str, ...]]

    def __init__(self, options: Options, remarks: Remarks, saved: Any = None) -> None:
        """`saved` is what `save` last returned, perhaps in an earlier release."""
        self.options, self.remarks = options, remarks
        self.cluster = options.cluster or self.name
        """The cluster of records that name none."""

    @classmethod
    @abstractmethod
    def detect(cls, head: bytes) -> str | None:
        """The format of a file that starts with these bytes, up to 64 KiB, if it is one of ours."""

    @abstractmethod
    def read(self, piece: Piece) -> Iterable[Item]:
        """Translate a piece. What depends on other records may be kept back until `flush`."""

    def whole_records(self, format: str, data: bytes) -> int:
        """How many of the first bytes, which start a record, hold no half-written one."""
        return data.rfind(b"\n") + 1

    def bytes_for_one_round(self, data: bytes) -> int:
        """About how many of the first bytes a live feed should take, if they expand a lot."""
        return len(data)

    def poll(self, now: int) -> Poll | None:
        """Ask the scheduler what has changed; None if it cannot be asked."""
        return None

    @property
    def wants_poll(self) -> bool:
        """Whether to poll before this flush, even if the interval has not passed."""
        return False

    def flush(self) -> Iterable[Item]:
        """Give what was held back to be combined with other records."""
        return ()

    def save(self) -> Any:
        """What later records depend on, as JSON values of a bounded size; None if nothing."""
        return None
