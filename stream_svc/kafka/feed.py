"""What the service needs from Kafka: records in columns, a partition, and a topic's past."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import pyarrow as pa

from stream_svc.columnar.arrays import Ints, concat
from stream_svc.model.topic_identity import TopicIdentity

FETCH_WAIT_SECONDS = 0.25
"""How long a broker gathers a trickle before it answers. Each fetch names every partition."""


@dataclass(frozen=True)
class Records:
    """Records in their partitions' order. Timestamps are in microseconds, negative if absent."""

    values: pa.Array
    """Its type is large_binary."""
    offsets: Ints
    timestamps: Ints
    schema_ids: pa.Array | None = None
    """The ids that came in headers, as large_binary. None if none did."""
    context: pa.RecordBatch | None = None
    """Their keys and headers, only if there is a mapping to see them."""

    @classmethod
    def concat(cls, parts: Sequence["Records"]) -> "Records":
        if len(parts) == 1:
            return parts[0]
        schema_ids = None
        if any(part.schema_ids is not None for part in parts):
            schema_ids = pa.concat_arrays(
                [part.schema_ids or pa.nulls(len(part), pa.large_binary()) for part in parts]
            )
        return cls(
            pa.concat_arrays([part.values for part in parts]),
            np.concatenate([part.offsets for part in parts]),
            np.concatenate([part.timestamps for part in parts]),
            schema_ids,
            None if parts[0].context is None else concat([part.context for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, rows: slice) -> "Records":
        schema_ids = None if self.schema_ids is None else self.schema_ids[rows]
        context = None if self.context is None else self.context[rows]
        columns = self.values[rows], self.offsets[rows], self.timestamps[rows]
        return Records(*columns, schema_ids, context)

    @property
    def bounds(self) -> Ints:
        """Where each value starts in the values' bytes, and where the last one ends."""
        values = self.values
        return np.frombuffer(values.buffers()[1], np.int64, len(values) + 1, values.offset * 8)

    @cached_property
    def nbytes(self) -> int:
        return int(self.bounds[-1] - self.bounds[0])


class TopicHistory(Protocol):
    """One topic's committed records, by Kafka's offsets. Any call may raise UnavailableError."""

    async def identity(self) -> TopicIdentity: ...

    async def offset_ranges(self) -> dict[int, range]:
        """The offsets that are retained, by partition."""

    async def offset_at(self, partition: int, micros: int) -> int | None:
        """The offset of the first record with this timestamp or a later one."""

    async def read(self, partition: int, start: int, end: int) -> Records | None:
        """Some records from `start`, perhaps past `end`. None if none before it can be read."""

    def was_unused(self, partition: int, start: int) -> bool:
        """Whether a `read` from there began at a transaction's marker or an aborted record."""

    async def aclose(self) -> None: ...


class PartitionFeed(Protocol):
    """One assigned partition. It starts paused, and does nothing once it has been revoked."""

    topic: str
    partition: int
    unused_start: int | None
    """An offset to which it went back, and found a transaction's marker or an aborted record."""

    @property
    def damage(self) -> str | None:
        """Why no further record can be read, if the next is corrupt on the broker."""

    def bind(self, identity: TopicIdentity, shift: int) -> None:
        """Deliver only this topic's records. From now on, every offset is Kafka's plus `shift`."""

    def partition_count(self) -> int | None:
        """How many partitions the topic has."""

    async def offset_range(self) -> tuple[int, int]:
        """The first offset that is retained, and the one after the last that is committed."""

    async def offset_at(self, micros: int) -> int | None:
        """The offset of the first record with this timestamp or a later one."""

    def start_at(self, offset: int) -> None:
        """Deliver from this offset on. After a change of leader, the last record comes again."""

    def set_paused(self, paused: bool) -> None: ...

    async def acknowledge(self, offset: int) -> bool:
        """Tell the group how far the lake is. False if that does not confirm the assignment."""
