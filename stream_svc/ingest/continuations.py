"""Notices a file that was imported with other settings, and has since grown or been compressed.

It is not refused: the setting may not matter to its format, and a nightly import must go on.
"""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from stream_svc.files.opening import HEAD_BYTES, Damage, open_plain
from stream_svc.ingest.registration import in_words
from stream_svc.lake.import_log import Import, ImportedFile

_COMPARED = ("cluster", "timezone")


def warnings_for(new: Import, standing: list[Import]) -> Iterator[str]:
    earlier: dict[str, dict[tuple[str, ...], tuple[Import, ImportedFile]]] = {}
    for one in filter(Import.may_have_added, standing):
        others = tuple(
            in_words(name, one.settings)
            for name in _COMPARED
            if one.settings.get(name) != new.settings.get(name)
        )
        for theirs in (file for file in one.files if file.has_events):
            if others:
                earlier.setdefault(_log_name(theirs), {})[others] = one, theirs
            else:  # that import has given the warning
                earlier.pop(_log_name(theirs), None)
    for file in new.files:
        for others, (one, theirs) in earlier.get(_log_name(file), {}).items():
            if _begins_with(file.path, theirs):
                yield (
                    f"{file.path} begins with what import {one.id} read with "
                    f"{' and '.join(others)}, so those jobs may now be billed twice. "
                    f"If so, run `stream-svc imports undo {one.id}`"
                )


def _log_name(file: ImportedFile) -> str:
    """Rotation and compression add suffixes."""
    return Path(file.path).name.partition(".")[0]


def _begins_with(path: str, earlier: ImportedFile) -> bool:
    if not Path(path).is_file():  # a pipe cannot be read again
        return False
    digest, left = hashlib.sha256(), earlier.size_bytes
    with open_plain(path, lambda _: None, Damage()) as stream:
        while piece := stream.read(min(left, HEAD_BYTES)):
            digest.update(piece)
            left -= len(piece)
    return digest.hexdigest() == earlier.sha256
