"""Reads whole files, of any known format, into batches."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from stream_svc.adapters.chunks import Chunk
from stream_svc.adapters.kit.base import Columns, Item, Options, Piece, Translated
from stream_svc.adapters.translator import ReadFile, Translator, schedulers_format
from stream_svc.errors import ServiceError
from stream_svc.files.mappings import mappings_of
from stream_svc.files.opening import HEAD_BYTES, Damage, open_plain
from stream_svc.model.event import Reject
from stream_svc.settings.base import FileSettings

MOST_REJECTS, MOST_REJECTED_BYTES = 500_000, 256 * 2**20
"""Of one call, which holds them in memory. A small compressed file can have any number."""
_SHORTEST_NATIVE_RECORD = 40


def translator_for(settings: FileSettings, saved: Mapping[str, bytes]) -> Translator:
    cluster = settings.cluster if "cluster" in settings.model_fields_set else None
    options = Options(
        cluster,
        settings.timezone,
        settings.columns,
        settings.keep_attribute,
        mappings_of(settings),
        settings.reject_payloads,
    )
    return Translator(options, settings.format, saved)


def source_name(path: str) -> str:
    return "stdin" if path == "-" else os.fsencode(path).decode(errors="replace")


def read_files(
    paths: list[str], translator: Translator, now: int, on_read: Callable[[int], None]
) -> Iterator[Chunk]:
    """Raises ServiceError at a file of an unknown format, or at too many bad records."""
    tally = _RejectTally()
    for path in paths:
        yield from translator.chunks(tally.of(_items(path, translator, now, on_read)), now)
    yield from translator.chunks(translator.flush(), now)


class _RejectTally:
    def __init__(self) -> None:
        self._count = self._bytes = 0

    def of(self, items: Iterator[Item]) -> Iterator[Item]:
        first = None
        for item in items:
            if isinstance(item, Translated) and isinstance(item.value, Reject):
                first = first or f"line {item.line}: {item.value.reason}"
                self._count += 1
                self._bytes += len(item.value.payload or b"")
                if self._count > MOST_REJECTS or self._bytes > MOST_REJECTED_BYTES:
                    raise ServiceError(
                        f"{item.source}: gave up at line {item.line:,}, with no event stored or "
                        f"sent: one call takes at most {MOST_REJECTS:,} bad records, of "
                        f"{MOST_REJECTED_BYTES // 2**20} MiB in all. Mend the file or leave it "
                        f"out. Its first bad record is at {first}"
                    )
            yield item


def _items(
    path: str, translator: Translator, now: int, on_read: Callable[[int], None]
) -> Iterator[Item]:
    source, damage, line = source_name(path), Damage(), 0
    digest, size_bytes = hashlib.sha256(), 0

    def take(raw: bytes) -> None:
        nonlocal size_bytes
        digest.update(raw)
        size_bytes += len(raw)
        on_read(len(raw))

    with open_plain(path, take, damage) as stream:
        format = translator.format_of(source, head := stream.peek(HEAD_BYTES))
        translator.refuse_a_wrong_format(source, head)
        read_as = "mapping" if translator.is_mapped() else format
        written_at = now if path == "-" else Path(path).stat().st_mtime_ns // 1000
        for item in translator.adapter(format).read(Piece(format, source, stream, written_at)):
            line = int(item.lines.max(initial=line)) if isinstance(item, Columns) else item.line
            yield _without_secrets(item) if read_as == "events" else item
    translator.report.files[source] = ReadFile(read_as, digest.hexdigest(), size_bytes)
    if damage.cause:
        reason = f"the file is cut off or damaged after this point: {damage.cause}"
        yield Translated(source, line + 1, Reject(reason, None))


def _without_secrets(item: Item) -> Item:
    """A bad event is kept whole, but a scheduler's record can hold scripts and environments."""
    if not (isinstance(item, Translated) and isinstance(item.value, Reject)):
        return item
    payload = (item.value.payload or b"")[:HEAD_BYTES]
    if len(payload) < _SHORTEST_NATIVE_RECORD or not (format := schedulers_format(payload)):
        return item
    reason = f"not an event, but a record of {format}: give it a file of its own and no --format"
    return item._replace(value=Reject(reason, None))
