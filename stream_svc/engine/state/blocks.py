"""Rows in the order of their keys, packed. A block is never changed in place."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_svc.columnar.arrays import UNKNOWN, Ints, Keys, Mask, concat_shifted, stable_order
from stream_svc.columnar.coded import Coded
from stream_svc.engine.rules import IS_OPEN
from stream_svc.engine.state.packing import (
    Packed,
    null_column,
    packed,
    packed_bytes,
    rows_of,
    subset,
    unpacked,
)
from stream_svc.model.frame import Frame, concat_column

_LEAST_BITS_PER_KEY = 8
_USUAL_ROW_BYTES = 1024


@dataclass(frozen=True)
class Block:
    schema: pa.Schema
    columns: dict[str, Packed]
    alive: Mask
    unsaved: Mask
    alive_count: int
    row_bytes: float
    plain_row_bytes: float
    """What a row takes once it is unpacked and spelt out."""
    oldest: int
    """No row has an earlier `heard_at`."""
    key_bits: NDArray[np.uint8]
    """A bit for the high end of each key. It spares most searches for keys that are elsewhere."""
    child_rows: Ints
    """The rows whose `job_key` is not their own key, ordered by it."""
    child_parents: Keys
    is_open: bool
    """Whether its rows are open jobs and tasks. These never share a block with other rows."""

    @classmethod
    def merged(cls, blocks: Sequence["Block"]) -> "Block":
        """Their living rows. A column at a time, so that only one is ever unpacked."""
        living = [(block, np.flatnonzero(block.alive)) for block in blocks]
        unsaved = np.concatenate([block.unsaved.take(rows) for block, rows in living])
        if len(blocks) == 1:
            return cls.of(blocks[0].schema, subset(blocks[0].columns, living[0][1]), unsaved)

        def joined(name: str) -> Any:
            return concat_column([rows_of(block._packed(name), rows) for block, rows in living])

        order = stable_order(joined("key"))
        names = {name: None for block in blocks for name in block.columns}
        columns = packed((name, joined(name).take(order)) for name in names)
        return cls.of(blocks[0].schema, columns, unsaved.take(order))

    @classmethod
    def of(
        cls, schema: pa.Schema, columns: dict[str, Any], unsaved: Mask | bool, size_bytes: int = 0
    ) -> "Block":
        """The columns are packed, or else their size is given. Any that is left out is null."""
        keys = columns["key"]
        parents = columns.get("job_key", keys)
        children = np.flatnonzero(parents != keys)
        children = children[np.argsort(parents[children])]
        bits = np.zeros(_LEAST_BITS_PER_KEY << len(keys).bit_length(), np.bool_)
        bits[_top_bits(keys, len(bits))] = True
        return cls(
            schema,
            columns,
            alive=np.ones(len(keys), np.bool_),
            unsaved=np.full(len(keys), unsaved),
            alive_count=len(keys),
            row_bytes=(size_bytes or packed_bytes(columns)) / len(keys),
            plain_row_bytes=(size_bytes or _plain_bytes(schema, columns)) / len(keys),
            oldest=int(columns["heard_at"].min()),
            key_bits=np.packbits(bits, bitorder="little"),
            child_rows=children,
            child_parents=parents[children],
            is_open="state" in columns and bool(IS_OPEN[columns["state"][0]]),
        )

    def __len__(self) -> int:
        return len(self.alive)

    @property
    def plain_bytes(self) -> float:
        return self.alive_count * self.plain_row_bytes

    @property
    def large_bytes(self) -> float:
        """What it holds beyond the usual for its rows, such as long labels that differ."""
        return self.alive_count * max(self.row_bytes - _USUAL_ROW_BYTES, 0)

    @property
    def remembered_row_bytes(self) -> float:
        """Large values count twice: a flush on its way still has those that were just forgotten."""
        return self.row_bytes + self.large_bytes / max(self.alive_count, 1)

    def column(self, name: str) -> Any:
        """One that is coded, or never packed."""
        return self.columns[name]

    def find(self, sorted_keys: Keys) -> tuple[Ints, Ints]:
        """The places of the keys that are here and alive, and their rows. Sorting is for speed."""
        place = _top_bits(sorted_keys, 8 * len(self.key_bits))
        bit = self.key_bits.take(place >> 3) & (1 << (place.astype(np.uint8) & 7))
        asked = np.flatnonzero(bit != 0)
        keys, wanted = self.column("key"), sorted_keys.take(asked)
        rows = np.searchsorted(keys[:-1], wanted)
        found = np.flatnonzero((keys.take(rows) == wanted) & self.alive.take(rows))
        return asked.take(found), rows.take(found)

    def take(self, rows: Ints, names: Collection[str] | None = None) -> Frame:
        columns = {name: self._packed(name) for name in names or self.schema.names}
        return Frame(self.schema, unpacked(columns, rows))

    def _packed(self, name: str) -> Packed:
        if name in self.columns:
            return self.columns[name]
        return null_column(name, self.schema.field(name).type)

    def without(self, dead: Ints | Mask) -> "Block":
        alive = self.alive.copy()
        alive[dead] = False
        return replace(self, alive=alive, alive_count=int(np.count_nonzero(alive)))


@dataclass(frozen=True)
class Found:
    """The result of a look-up. It is valid until the next write."""

    pieces: list[Frame]
    row_of_key: Ints
    """For each key asked for, its row here, or UNKNOWN."""
    hits: dict[int, Ints]
    """Their rows in each block, by its id."""

    @classmethod
    def joined(cls, parts: Sequence["Found"]) -> "Found":
        """As if all the keys had been asked of one table."""
        if len(parts) == 1:
            return parts[0]
        pieces = [piece for part in parts for piece in part.pieces]
        counts = [sum(map(len, part.pieces)) for part in parts]
        row_of_key = concat_shifted([part.row_of_key for part in parts], counts)
        return cls(pieces, row_of_key, {k: v for part in parts for k, v in part.hits.items()})

    @property
    def rows(self) -> Frame:
        """They take the place of the pieces, which are then freed."""
        if len(self.pieces) > 1:
            self.pieces[:] = [Frame.concat(list(filter(len, self.pieces)) or self.pieces[:1])]
        return self.pieces[0]


def look_up(blocks: Iterable[Block], sorted_keys: Keys, no_rows: Frame) -> Found:
    row_of_key = np.full(len(sorted_keys), UNKNOWN)
    hits, pieces, count = {}, [], 0
    for block in blocks:
        asked, rows = block.find(sorted_keys)
        if len(asked):
            hits[id(block)] = rows
            pieces.append(block.take(rows))
            row_of_key[asked] = np.arange(count, count + len(asked))
            count += len(asked)
    return Found(pieces or [no_rows], row_of_key, hits)


def _plain_bytes(schema: pa.Schema, columns: dict[str, Any]) -> int:
    coded = [column.plain_bytes for column in columns.values() if isinstance(column, Coded)]
    return sum(coded) + 8 * (len(schema) - len(coded)) * len(columns["key"])


def _top_bits(keys: Keys, power_of_two: int) -> Ints:
    return (keys >> (65 - power_of_two.bit_length())).view(np.int64)
