"""One call's or one live feed's adapters, with their saved state and what they found."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from stream_svc.adapters import known
from stream_svc.adapters.chunks import Chunk, in_chunks
from stream_svc.adapters.kit.base import Adapter, Item, Options, Remarks
from stream_svc.errors import ServiceError, SettingsError
from stream_svc.model.tables import without_payloads

_SHOWN_REJECTS = 5
_USUAL_REMEDY = "Name one with --format. For a table of your own, try `stream-svc preview`."
_REMEDIES = {
    rb"\A(PK\x03\x04|BZh\d|\xfd7zXZ|(?s:.{257})ustar)": (
        "Unpack it first: only plain, gzip and zstd files are read."
    ),
    rb"(?m)^ ?(ID +OWNER|OWNER +BATCH_NAME) +SUBMITTED": (
        "Give condor_history or condor_q the option -json."
    ),
    rb"(?m)^={20,}\s+qname ": (
        "Give Grid Engine's own file, $SGE_ROOT/$SGE_CELL/common/accounting, not qacct's output."
    ),
}
"""For the files that are often tried, by a sign of each."""


def schedulers_format(head: bytes) -> str | None:
    return _detected(head, (kind for kind in known.ADAPTERS if "events" not in kind.formats))


def _detected(head: bytes, kinds: Iterable[type[Adapter]]) -> str | None:
    return next(filter(None, (kind.detect(head) for kind in kinds)), None)


class ReadFile(NamedTuple):
    """The checksum and the size are of the bytes that were read, before any decompression."""

    format: str
    sha256: str
    size_bytes: int


@dataclass
class ReadReport:
    events: int = 0
    rejects: int = 0
    auxiliary: int = 0
    examples: list[str] = field(default_factory=list)
    """The first few rejects, each with its file, line and reason."""
    has_usable: dict[str, bool] = field(default_factory=dict)
    """By source, for those that had any record."""
    remarks: Remarks = field(default_factory=Remarks)
    files: dict[str, ReadFile] = field(default_factory=dict)
    """By source, for the whole files that have been read."""
    mapping_sha256: str | None = None
    """Of the text of the mapping through which they were read, if any."""

    @property
    def records(self) -> int:
        """As they were read: a mapping may make any number of rows of one."""
        made = self.events + self.rejects + self.auxiliary
        return made + self.remarks.skipped - self.remarks.extra

    @property
    def unusable_files(self) -> list[str]:
        unusable = (source for source, usable in self.has_usable.items() if not usable)
        return [source for source in unusable if source not in self.remarks.understood]

    def add(self, chunk: Chunk) -> None:
        self.events += len(chunk.events)
        self.rejects += len(chunk.rejects)
        self.auxiliary += len(chunk.auxiliary)
        shown = chunk.rejects.select(["source", "source_offset", "reason"])
        for row in shown[: max(_SHOWN_REJECTS - len(self.examples), 0)].to_pylist():
            self.examples.append("{source}:{source_offset}: {reason}".format(**row))
        for source in chunk.rejects["source"][:1].to_pylist():
            self.has_usable.setdefault(source, False)
        for source in chunk.events["source"][:1].to_pylist() + [o.source for o in chunk.auxiliary]:
            self.has_usable[source] = True


class Translator:
    def __init__(self, options: Options, format: str | None, saved: Mapping[str, bytes]) -> None:
        """`format` overrides detection. `saved` is what `save` has returned, the latest of each."""
        self._kinds = {name: kind for kind in known.ADAPTERS for name in kind.formats}
        self._known_formats = ", ".join(self._kinds)
        if format and format not in self._kinds:
            raise SettingsError(f"--format: {format!r} is not one of {self._known_formats}")
        mapping = options.mappings.get("")
        if mapping and format not in (None, "events"):
            raise SettingsError("--mapping reads any JSON, Avro, CSV or TSV: leave out --format")
        self._options, self._format, self._saved = options, "events" if mapping else format, saved
        self._adapters: dict[str, Adapter] = {}
        self.report = ReadReport(mapping_sha256=mapping.sha256 if mapping else None)
        for one in options.mappings.values():
            self.report.remarks.warnings.update(one.doubts)

    def is_mapped(self, topic: str = "") -> bool:
        """With no topic, whether files are."""
        return bool({topic, ""} & self._options.mappings.keys())

    def format_of(self, source: str, head: bytes) -> str:
        if format := self._format or _detected(head, known.ADAPTERS):
            return format
        remedy = next((text for sign, text in _REMEDIES.items() if re.search(sign, head)), None)
        raise ServiceError(
            f"{source}: unknown format, starting {head[:40]!r}. The known ones are "
            f"{self._known_formats}. {remedy or _USUAL_REMEDY}"
        )

    def refuse_a_wrong_format(self, source: str, head: bytes) -> None:
        """Read as another format, a scheduler's file would put its secrets into rejects."""
        is_doubtful = self._format and not self._kinds[self._format].detect(head)
        if is_doubtful and not self.is_mapped() and (format := schedulers_format(head)):
            raise ServiceError(
                f"{source}: no usable record for --format {self._format}: the file looks like "
                f"{format}. Leave --format out, and each file's format is detected."
            )

    def adapter(self, format: str) -> Adapter:
        kind = self._kinds[format]
        if kind.name not in self._adapters:
            saved = msgspec.json.decode(self._saved.get(self._key(kind.name), b"null"))
            self._adapters[kind.name] = kind(self._options, self.report.remarks, saved)
        return self._adapters[kind.name]

    def chunks(self, items: Iterable[Item], received_at: int) -> Iterator[Chunk]:
        for chunk in in_chunks(items, received_at):
            self.report.add(chunk)
            yield self.as_stored(chunk)

    def as_stored(self, chunk: Chunk) -> Chunk:
        if self._options.keeps_payloads:
            return chunk
        return chunk._replace(rejects=without_payloads(chunk.rejects))

    def flush(self) -> Iterator[Item]:
        for adapter in self._adapters.values():
            yield from adapter.flush()

    def save(self) -> dict[str, bytes]:
        """The state of the adapters that were used."""
        states = {self._key(name): adapter.save() for name, adapter in self._adapters.items()}
        return {
            key: msgspec.json.encode(state)
            for key, state in states.items()
            if state is not None or key in self._saved
        }

    def _key(self, adapter: str) -> str:
        return f"adapter/{adapter}/{self._options.cluster or ''}"
