"""Finds source positions that have two rows, and jobs that ended twice."""

from collections.abc import Iterator, MutableMapping

import cramjam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.columnar.arrays import UNKNOWN, Ints, Mask, as_ints
from stream_svc.engine.identity import job_keys
from stream_svc.lake import format as fmt
from stream_svc.lake.format import Published
from stream_svc.maintenance.findings import Finding, FindingKind
from stream_svc.model.event import MICROS_PER_SECOND

POSITION_COLUMNS = ["source", "source_partition", "source_offset"]
ENDING_COLUMNS = ["cluster", "job_id", "submitted_at", "ended_at"]
_SAME_ENDING = 5 * MICROS_PER_SECOND
_PAGE_OFFSETS = 2**16
_EXAMPLES = 3

Pages = MutableMapping[tuple[str, int], bytes]
"""The offsets seen of each stream, as compressed bitmaps: far less than a bit for each."""


def doubled_positions(
    seen: Pages, file: Published, rows: pa.Table, *, one_row_each: bool
) -> Iterator[Finding]:
    """Add the file's offsets to those seen. Lines of files are not compared: names are reused."""
    for stream in fmt.streams_of(file):
        if not (place := fmt.kafka_partition(stream)):
            continue
        ours = pc.and_(
            pc.equal(rows["source"], place[0]), pc.equal(rows["source_partition"], place[1])
        )
        listed = rows["source_offset"].filter(ours).to_numpy()
        offsets, counts = np.unique(listed, return_counts=True)
        twice = offsets[_mark(seen, stream, offsets) | ((counts > 1) & one_row_each)]
        if len(twice):
            more = f", and so have {len(twice) - 1:,} more" * (len(twice) > 1)
            text = f"offset {twice[0]} of {stream} has a second row in {file.visible}{more}"
            yield Finding(FindingKind.DOUBLED, text)


def _mark(seen: Pages, stream: str, offsets: Ints) -> Mask:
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


class Endings:
    """Takes the `jobs` table date by date, in order, and keeps only what is near midnight."""

    def __init__(self) -> None:
        self._carried: list[pa.Table] = []

    def ended_twice(self, of_one_date: list[pa.Table]) -> tuple[int, list[str]]:
        """The number of second endings, and the first few of them in words."""
        if not of_one_date:
            return 0, []
        earlier = sum(map(len, self._carried))
        table = pa.concat_tables([*self._carried, *of_one_date]).combine_chunks()
        batches = table.to_batches()
        keys = np.concatenate([job_keys(batch) for batch in batches])
        ended, submitted = (
            np.concatenate([as_ints(batch[name]) for batch in batches])
            for name in ("ended_at", "submitted_at")
        )
        self._carried = [table.filter(ended >= ended.max() - _SAME_ENDING)]
        order = np.lexsort((submitted, ended, keys))
        first, second = order[:-1], order[1:]
        close = (keys[first] == keys[second]) & (ended[second] - ended[first] <= _SAME_ENDING)
        reused = (submitted[second] != UNKNOWN) & (submitted[second] > ended[first])
        rows, examples = second[close & ~reused & (second >= earlier)], []
        for row in rows[np.argsort(ended[rows], kind="stable")[:_EXAMPLES]].tolist():
            cluster, job_id = (table[name][row].as_py() for name in ("cluster", "job_id"))
            at = np.datetime64(int(ended[row]), "us").astype("datetime64[s]")
            examples.append(f"job {job_id} of cluster {cluster}, at {at}Z")
        return len(rows), examples
