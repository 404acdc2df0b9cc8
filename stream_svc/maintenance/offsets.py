"""Remembers which of each stream's offsets have had a row."""

from collections.abc import MutableMapping

import cramjam
import numpy as np

from stream_svc.columnar.arrays import Ints, Mask

_PAGE_OFFSETS = 2**16
Pages = MutableMapping[tuple[str, int], bytes]
"""The offsets seen of each stream, as compressed bitmaps: far less than a bit for each."""


def mark_seen(seen: Pages, stream: str, offsets: Ints) -> Mask:
    """Which of these sorted offsets had been seen."""
    known = np.zeros(len(offsets), np.bool_)
    pages, starts = np.unique(offsets // _PAGE_OFFSETS, return_index=True)
    bounds = [*starts.tolist(), len(offsets)]
    for page, start, end in zip(pages.tolist(), bounds, bounds[1:], strict=False):
        bits = np.zeros(_PAGE_OFFSETS, np.uint8)
        if packed := seen.get((stream, page)):
            bits = np.unpackbits(np.frombuffer(bytes(cramjam.zstd.decompress(packed)), np.uint8))
        places = offsets[start:end] % _PAGE_OFFSETS
        known[start:end], bits[places] = bits[places], 1
        seen[stream, page] = bytes(cramjam.zstd.compress(np.packbits(bits).tobytes(), level=1))
    return known
