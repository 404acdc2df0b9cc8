"""Reads whole files, of any known format, into batches."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from stream_svc.adapters.base import Columns, Item, Options, Piece, Translated
from stream_svc.adapters.chunks import Chunk
from stream_svc.adapters.translator import Translator
from stream_svc.files.opening import HEAD_BYTES, Damage, open_plain
from stream_svc.model.event import Unreadable
from stream_svc.settings.base import FileSettings


def translator_for(settings: FileSettings, saved: Mapping[str, bytes]) -> Translator:
    cluster = settings.cluster if "cluster" in settings.model_fields_set else None
    options = Options(cluster, settings.timezone, settings.columns, settings.keep_attribute)
    return Translator(options, settings.format, saved)


def source_name(path: str) -> str:
    return "stdin" if path == "-" else os.fsencode(path).decode(errors="replace")


def read_files(
    paths: list[str], translator: Translator, now: int, on_read: Callable[[int], None]
) -> Iterator[Chunk]:
    """Raises ServiceError at a file of an unknown format."""
    for path in paths:
        yield from translator.chunks(_items(path, translator, now, on_read), now)
    yield from translator.chunks(translator.flush(), now)


def _items(
    path: str, translator: Translator, now: int, on_read: Callable[[int], None]
) -> Iterator[Item]:
    source, damage, line = source_name(path), Damage(), 0
    with open_plain(path, on_read, damage) as stream:
        format = translator.format_of(source, stream.peek(HEAD_BYTES))
        written_at = now if path == "-" else Path(path).stat().st_mtime_ns // 1000
        for item in translator.adapter(format).read(Piece(format, source, stream, written_at)):
            line = int(item.lines.max(initial=line)) if isinstance(item, Columns) else item.line
            yield item
    if damage.cause:
        reason = f"the file is cut off or damaged after this point: {damage.cause}"
        yield Translated(source, line + 1, Unreadable(reason, None))
