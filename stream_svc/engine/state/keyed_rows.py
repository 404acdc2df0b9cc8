"""Rows by 64-bit key, at a cost per batch that hardly depends on how many are kept.

Each write adds sorted blocks and marks the rows that they replace as dead. Small blocks are
merged. Blocks are never changed in place, so another thread can read `blocks` at any time.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from stream_svc.columnar.arrays import Ints, Keys, Mask, empty_batch
from stream_svc.columnar.sizes import BATCH_BYTES
from stream_svc.engine.state.blocks import Block, Found, look_up
from stream_svc.engine.state.packing import packed, subset
from stream_svc.engine.state.stored_blocks import as_stored, is_packed, stored_columns
from stream_svc.model.frame import Frame
from stream_svc.model.tables import conformed

_FEW_BLOCKS, _MERGED_AT_ONCE, _FEW_ROWS, _FEW_BYTES = 6, 4, 256, 2**18
# These bound the pause and the extra memory of a merge, and what reading a block whole can take.
_LARGEST_MERGE_ROWS, _LARGEST_MERGE_BYTES = 2**18, 96 * 2**20
_MOST_DEAD_SHARE, _WASTE_BYTES = 1 / 3, 2**14


class KeyedRows:
    """The schema has the columns `key` and `heard_at`."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._no_rows = Frame.of(empty_batch(schema))
        self.blocks: tuple[Block, ...] = ()
        self._saved_count = 0

    @property
    def would_snapshot_shrink(self) -> bool:
        alive_count = sum(block.alive_count for block in self.blocks)
        return 2 * alive_count < self._saved_count

    def find(self, sorted_keys: Keys) -> Found:
        return look_up(self.blocks, sorted_keys, self._no_rows)

    @property
    def large_bytes(self) -> float:
        return sum(block.large_bytes for block in self.blocks)

    def bytes_to_find(self, keys: Keys) -> Ints:
        """About what each adds to a look-up of those before it. They may repeat, in any order."""
        distinct, first_places = np.unique(keys, return_index=True)
        sizes = np.zeros(len(keys), np.int64)
        for block in self.blocks:
            sizes[first_places[block.find(distinct)[0]]] = block.row_bytes
        return sizes

    def put(self, sorted_rows: Frame, replacing: Found) -> None:
        """Store rows with distinct keys in place of all that were found."""
        self._put(self._as_blocks(sorted_rows, unsaved=True), replacing.hits, _tidied)

    def restore(self, stored: pa.RecordBatch) -> None:
        if is_packed(stored.schema):
            blocks = [Block.of(self._schema, stored_columns(stored), unsaved=False)]
        else:
            blocks = self._as_blocks(Frame.of(conformed(stored, self._schema)), unsaved=False)
        keys = np.concatenate([block.column("key") for block in blocks])
        self._put(blocks, {id(block): block.find(keys)[1] for block in self.blocks}, _rewritten)
        self._saved_count += len(keys)

    def drop(self, heard_before: int, is_spared: Callable[[Block], Mask] | None = None) -> None:
        """Free old rows, but no open job. Call it only after `save`: a restore would not know."""
        open_blocks, expiring = open_and_rest(self.blocks)
        for place, block in enumerate(expiring):
            if block.oldest < heard_before:
                is_old = block.column("heard_at") < heard_before
                expiring[place] = block.without(is_old & ~is_spared(block) if is_spared else is_old)
        self.blocks = (*open_blocks, *_rewritten(expiring))

    def save(self, *, everything: bool) -> Iterator[pa.RecordBatch]:
        """All rows, or those put since the last call, as of now however late they are read."""
        # Each block is stored with all its columns, so small ones cost less as one.
        self.blocks = tuple(b for some in open_and_rest(self.blocks) for b in _small_merged(some))
        to_save = [(b, b.alive if everything else b.alive & b.unsaved) for b in self.blocks]
        earlier_count = 0 if everything else self._saved_count
        self._saved_count = earlier_count + sum(int(np.count_nonzero(rows)) for _, rows in to_save)
        self.blocks = tuple(replace(b, unsaved=np.broadcast_to(False, len(b))) for b in self.blocks)
        return _as_stored([(block, rows) for block, rows in to_save if rows.any()])

    def _split(self, rows: Frame) -> list[Frame]:
        """The rows in parts that must not share a block."""
        return [rows]

    def _as_blocks(self, rows: Frame, *, unsaved: bool) -> list[Block]:
        return [self._as_block(part, unsaved) for part in self._split(rows) if len(part)]

    def _as_block(self, rows: Frame, unsaved: bool) -> Block:
        """A small part of many streams' rows goes on sharing their values, until it is saved."""
        if rows.row_bytes is not None and len(rows) <= _FEW_ROWS and rows.nbytes < _FEW_BYTES:
            return Block.of(self._schema, rows.columns, unsaved, rows.nbytes)
        return Block.of(self._schema, packed(rows.columns.items()), unsaved)

    def _put(
        self, new: list[Block], hits: dict[int, Ints], tidy: Callable[[list[Block]], list[Block]]
    ) -> None:
        old = [b.without(hits[id(b)]) if len(hits.get(id(b), ())) else b for b in self.blocks]
        open_blocks, rest = open_and_rest(old + new)
        self.blocks = (*tidy(open_blocks), *tidy(rest))


def open_and_rest(blocks: Sequence[Block]) -> tuple[list[Block], list[Block]]:
    return [b for b in blocks if b.is_open], [b for b in blocks if not b.is_open]


def _as_stored(to_save: list[tuple[Block, Mask]]) -> Iterator[pa.RecordBatch]:
    while to_save:
        block, wanted = to_save.pop()  # so that one that has since been merged away is freed
        columns = block.columns if wanted.all() else subset(block.columns, np.flatnonzero(wanted))
        yield as_stored(block.schema, columns)


def _tidied(blocks: list[Block]) -> list[Block]:
    # One that is full of large values has few rows, and would stop every merge of the smallest.
    full = [block for block in blocks if _is_full(block)]
    blocks = [block for block in blocks if block.alive_count and not _is_full(block)]
    blocks.sort(key=lambda block: -block.alive_count)
    while len(blocks) > _FEW_BLOCKS and (count := _mergeable_tail(blocks)) >= _MERGED_AT_ONCE:
        blocks[-count:] = [Block.merged(blocks[-count:])]
        blocks.sort(key=lambda block: -block.alive_count)
    return _rewritten([*full, *blocks])


def _small_merged(blocks: list[Block]) -> list[Block]:
    small = [block for block in blocks if _is_small(block)]
    rest = [block for block in blocks if not _is_small(block)]
    if not any(block.unsaved.any() for block in small):
        return blocks
    merged = Block.merged(small)
    if _is_small(merged):  # saving a few rows again costs less than leaving them out
        merged = replace(merged, unsaved=merged.alive)
    return [*rest, merged]


def _is_small(block: Block) -> bool:
    return 0 < block.alive_count <= _FEW_ROWS and block.large_bytes < _FEW_BYTES


def _is_full(block: Block) -> bool:
    return block.large_bytes > BATCH_BYTES // _MERGED_AT_ONCE


def _rewritten(blocks: list[Block]) -> list[Block]:
    return [
        Block.merged([block]) if _is_wasteful(block) else block
        for block in blocks
        if block.alive_count
    ]


def _is_wasteful(block: Block) -> bool:
    dead = len(block) - block.alive_count
    return dead > _MOST_DEAD_SHARE * len(block) and dead * block.row_bytes > _WASTE_BYTES


def _mergeable_tail(largest_first: list[Block]) -> int:
    """How many of the smallest can become one that is twice any of them, and not too large."""
    total_bytes, large_bytes, total_rows, mergeable = 0.0, 0.0, 0, 0
    for count, block in enumerate(reversed(largest_first), 1):
        total_bytes, total_rows = total_bytes + block.plain_bytes, total_rows + block.alive_count
        if total_rows > _LARGEST_MERGE_ROWS or total_bytes > _LARGEST_MERGE_BYTES:
            break
        if (large_bytes := large_bytes + block.large_bytes) > BATCH_BYTES:
            break
        if block.alive_count <= max(total_rows // 2, _FEW_ROWS):
            mergeable = count
    return mergeable
