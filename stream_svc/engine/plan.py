"""What is to happen to each job and task in a batch, decided before any value is computed."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from stream_svc.columnar.arrays import (
    UNKNOWN,
    Ints,
    Keys,
    Mask,
    as_ints,
    concat_shifted,
    pick,
    stable_order,
)
from stream_svc.engine.state.blocks import Found


class Disposition(IntEnum):
    KEPT = 0  # no event: the state from earlier batches
    APPLIED = 1
    LATE = 2
    FILLS = 3  # a late `submitted` that supplies what the job lacks
    SAMPLE = 4  # `usage` of an open job, or a snapshot of the state that it is in
    STRAY = 5  # `usage` of no open job, or what a snapshot says of the past again


class Plan(NamedTuple):
    """One row per thing that happens. An entity is a job or a task, numbered within the batch."""

    entity: Ints
    event: Ints
    """The row among the batch's events; UNKNOWN for kept state and for derived events."""
    event_type: Ints
    time: Ints
    disposition: Ints
    begins: Mask
    """True where the entity starts afresh. Its id can be reused within one batch."""

    def select(self, rows: Ints) -> "Plan":
        return Plan._make(column.take(rows) for column in self)

    @classmethod
    def by_entity(cls, *parts: "Plan") -> "Plan":
        """The parts' rows grouped by entity, otherwise in the order given."""
        joined = cls(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))
        return joined.select(stable_order(joined.entity))


@dataclass(frozen=True)
class Entities:
    """The jobs and tasks that a batch can touch, by stream and key, with what is kept of them."""

    keys: Keys
    job: Ints
    """Each one's job, as a number in this same list. A job is its own."""
    found: Found
    of_event: Ints
    """The number of each event's job or task."""

    @classmethod
    def joined(cls, parts: list["Entities"]) -> "Entities":
        """Those of several streams, one after the other. One key in two streams is two entities."""
        counts = [len(part.keys) for part in parts]
        return cls(
            np.concatenate([part.keys for part in parts]),
            concat_shifted([part.job for part in parts], counts),
            Found.joined([part.found for part in parts]),
            concat_shifted([part.of_event for part in parts], counts),
        )

    def kept(self, column: str, missing: int = UNKNOWN) -> Ints:
        return pick(as_ints(self.found.rows[column]), self.found.row_of_key, missing)

    def kept_key(self, column: str) -> Keys:
        return pick(self.found.rows[column], self.found.row_of_key, 0)

    def as_plan(self) -> Plan:
        known = np.flatnonzero(self.found.row_of_key != UNKNOWN)
        return Plan(
            known,
            np.full(len(known), UNKNOWN),
            self.kept("last_step")[known],
            self.kept("last_time")[known],
            np.full(len(known), Disposition.KEPT),
            np.ones(len(known), np.bool_),
        )
