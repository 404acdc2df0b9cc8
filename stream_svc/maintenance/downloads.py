"""Reads many files in order, a few at a time."""

from collections.abc import AsyncIterator, Iterable, Iterator

from stream_svc.lake.format import Published
from stream_svc.lake.parallel import in_parallel
from stream_svc.lake.store import Store

_MOST_FILES, _MOST_BYTES = 32, 32 * 2**20


async def downloaded(
    store: Store, files: Iterable[tuple[str, Published]]
) -> AsyncIterator[tuple[str, Published, bytes | None]]:
    """Takes each file with the key at which to read it."""
    for group in _groups(files):
        contents = await in_parallel(store.get, (key for key, _ in group))
        for (key, file), data in zip(group, contents, strict=True):
            yield key, file, data


def _groups(files: Iterable[tuple[str, Published]]) -> Iterator[list[tuple[str, Published]]]:
    group, size_bytes = [], 0
    for key, file in files:
        group.append((key, file))
        size_bytes += file.size_bytes
        if len(group) == _MOST_FILES or size_bytes >= _MOST_BYTES:
            yield group
            group, size_bytes = [], 0
    yield group
