"""Arrow rows by 64-bit key, at a cost per batch that hardly depends on how many are kept.

Each write adds a sorted block and marks the rows that it replaces as dead. Small blocks are
merged. Blocks are never changed in place, so another thread can read `blocks` at any time.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_svc.jobs.packing import gathered, packed, unpacked
from stream_svc.model.columns import UNKNOWN, Ints, Keys, Mask, concat, empty_batch

_MERGED_AT_ONCE = 4
_LARGEST_MERGE_BYTES = 32 * 2**20  # bounds the pause and the extra memory of a merge
_MOST_DEAD_SHARE = 1 / 3
_SAVED_AT_ONCE = 2**15
_NEVER_PACKED = ("key", "job_key", "heard_at", "state")


@dataclass(frozen=True)
class Block:
    schema: pa.Schema
    packed_rows: pa.RecordBatch
    alive: Mask
    unsaved: Mask
    alive_count: int
    row_bytes: float
    oldest: int
    """No row has an earlier `heard_at`."""
    child_rows: Ints
    """The rows whose `job_key` is not their own key, ordered by it."""
    child_parents: Keys

    @classmethod
    def of(cls, schema: pa.Schema, packed_columns: list[pa.Array], unsaved: Mask) -> "Block":
        rows = pa.RecordBatch.from_arrays(packed_columns, schema.names)
        keys = rows["key"].to_numpy()
        parents = rows["job_key"].to_numpy() if "job_key" in schema.names else keys
        children = np.flatnonzero(parents != keys)
        children = children[np.argsort(parents[children])]
        return cls(
            schema,
            rows,
            alive=np.ones(len(rows), np.bool_),
            unsaved=unsaved,
            alive_count=len(rows),
            row_bytes=rows.get_total_buffer_size() / len(rows),
            oldest=int(rows["heard_at"].to_numpy().min()),
            child_rows=children,
            child_parents=parents[children],
        )

    def __len__(self) -> int:
        return len(self.alive)

    def column(self, name: str) -> NDArray[Any]:
        """One of those that are never packed."""
        values: NDArray[Any] = self.packed_rows[name].to_numpy()
        return values

    def values(self, name: str) -> pa.Array:
        return unpacked(self.packed_rows[name], self.schema.field(name).type)

    def take(self, rows: Ints, columns: Sequence[str] | None = None) -> pa.RecordBatch:
        if columns is None:
            schema, taken = self.schema, self.packed_rows.take(rows)
        else:
            schema = pa.schema(map(self.schema.field, columns))
            taken = self.packed_rows.select(columns).take(rows)
        is_plain = taken.schema.types == schema.types
        arrays = taken.columns if is_plain else list(map(unpacked, taken.columns, schema.types))
        return pa.RecordBatch.from_arrays(arrays, schema=schema)

    def without(self, dead: Ints | Mask) -> "Block":
        alive = self.alive.copy()
        alive[dead] = False
        return replace(self, alive=alive, alive_count=int(np.count_nonzero(alive)))

    @property
    def alive_bytes(self) -> float:
        return self.alive_count * self.row_bytes


@dataclass(frozen=True)
class Found:
    """The result of a look-up. It is valid until the next write."""

    rows: pa.RecordBatch
    row_of_key: Ints
    """For each key asked for, its row here, or UNKNOWN."""
    hits: dict[int, Ints]


class KeyedRows:
    """The schema has the columns `key` and `heard_at`."""

    def __init__(self, schema: pa.Schema) -> None:
        self._no_rows = empty_batch(schema)
        self.blocks: tuple[Block, ...] = ()
        self._saved_count = 0

    @property
    def is_saved_loosely(self) -> bool:
        alive_count = sum(block.alive_count for block in self.blocks)
        return 2 * alive_count < self._saved_count

    def find(self, sorted_keys: Keys) -> Found:
        row_of_key = np.full(len(sorted_keys), UNKNOWN)
        hits, pieces, count = {}, [], 0
        for number, block in enumerate(self.blocks):
            keys = block.column("key")
            places = np.searchsorted(keys[:-1], sorted_keys)
            asked = np.flatnonzero(keys[places] == sorted_keys)
            asked = asked[block.alive[places[asked]]]
            if len(asked):
                hits[number] = places[asked]
                pieces.append(block.take(places[asked]))
                row_of_key[asked] = np.arange(count, count + len(asked))
                count += len(asked)
        return Found(concat(pieces or [self._no_rows]), row_of_key, hits)

    def put(self, sorted_rows: pa.RecordBatch, replacing: Found, *, saved: bool = False) -> None:
        """Store rows with distinct keys in place of all that were found."""
        blocks = [
            block.without(replacing.hits[number]) if number in replacing.hits else block
            for number, block in enumerate(self.blocks)
        ]
        if len(sorted_rows):
            unsaved = np.full(len(sorted_rows), not saved)
            named = zip(sorted_rows.schema.names, sorted_rows.columns, strict=True)
            columns = [c if name in _NEVER_PACKED else packed(c) for name, c in named]
            blocks.append(Block.of(sorted_rows.schema, columns, unsaved))
        self.blocks = _tidied(blocks)

    def restore(self, sorted_rows: pa.RecordBatch) -> None:
        self.put(sorted_rows, self.find(sorted_rows["key"].to_numpy()), saved=True)
        self._saved_count += len(sorted_rows)

    def drop(self, heard_before: int, droppable: Callable[[Block], Mask | bool]) -> None:
        """Free old rows. Call it only after `save`: a restore would not know of the loss."""
        self.blocks = _tidied(
            [
                block.without(droppable(block) & (block.column("heard_at") < heard_before))
                if block.oldest < heard_before
                else block
                for block in self.blocks
            ]
        )

    def save(self, *, everything: bool) -> Iterator[pa.RecordBatch]:
        """All rows, or those put since the last call, as of now however late they are read."""
        frozen = [(b, b.alive if everything else b.alive & b.unsaved) for b in self.blocks]
        earlier_count = 0 if everything else self._saved_count
        self._saved_count = earlier_count + sum(int(np.count_nonzero(rows)) for _, rows in frozen)
        self.blocks = tuple(
            replace(block, unsaved=np.zeros(len(block), np.bool_)) for block in self.blocks
        )
        return _in_pieces([(block, rows) for block, rows in frozen if rows.any()])


def _in_pieces(frozen: list[tuple[Block, Mask]]) -> Iterator[pa.RecordBatch]:
    while frozen:
        block, wanted = frozen.pop()  # so that one that has since been merged away is freed
        rows = np.flatnonzero(wanted)
        for start in range(0, len(rows), _SAVED_AT_ONCE):
            yield block.take(rows[start : start + _SAVED_AT_ONCE])


def _tidied(blocks: list[Block]) -> tuple[Block, ...]:
    blocks = [
        _merged([block]) if block.alive_count < (1 - _MOST_DEAD_SHARE) * len(block) else block
        for block in blocks
        if block.alive_count
    ]
    while (count := _mergeable_tail(blocks)) >= _MERGED_AT_ONCE:
        blocks[-count:] = [_merged(blocks[-count:])]
    return tuple(blocks)


def _mergeable_tail(blocks: list[Block]) -> int:
    """How many of the newest blocks are of one order of size, and together not too large."""
    total_bytes, total_rows, count = 0.0, 0, 0
    for block in reversed(blocks):
        total_bytes += block.alive_bytes
        is_larger = count and block.alive_count > max(2 * total_rows, 256)
        if is_larger or total_bytes > _LARGEST_MERGE_BYTES:
            break
        total_rows, count = total_rows + block.alive_count, count + 1
    return count


def _merged(blocks: list[Block]) -> Block:
    """A column at a time, so that only one is ever unpacked."""
    keys = np.concatenate([block.column("key") for block in blocks])
    alive = np.flatnonzero(np.concatenate([block.alive for block in blocks]))
    order = alive[np.argsort(keys[alive], kind="stable")]
    schema, rows = blocks[0].schema, pa.array(order)
    columns = []
    for name, type_ in zip(schema.names, schema.types, strict=True):
        parts = [block.packed_rows[name] for block in blocks]
        is_plain = name in _NEVER_PACKED
        columns.append(
            pa.concat_arrays(parts).take(rows) if is_plain else gathered(parts, rows, type_)
        )
    return Block.of(schema, columns, np.concatenate([block.unsaved for block in blocks])[order])
