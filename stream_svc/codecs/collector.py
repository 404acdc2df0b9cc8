"""Collects what each encoding's reader makes of its records, by their position in the input."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from stream_svc.codecs.lenient import Event
from stream_svc.codecs.snapshots import RECORD
from stream_svc.columnar.arrays import Ints
from stream_svc.errors import BadRecordError
from stream_svc.model.auxiliary import AuxiliaryRecord


@dataclass
class Collector:
    """The events and snapshots are not yet checked, and come in any order."""

    batches: list[tuple[Ints, pa.RecordBatch]] = field(default_factory=list)
    singles: dict[int, Event] = field(default_factory=dict)
    auxiliary: dict[int, AuxiliaryRecord] = field(default_factory=dict)
    reasons: dict[int, str] = field(default_factory=dict)
    """Why each of the remaining records is rejected."""

    def add_one(
        self, position: int, read: Callable[[bytes], Event | AuxiliaryRecord], record: bytes
    ) -> None:
        try:
            value = read(record)
        except BadRecordError as error:
            self.reasons[position] = str(error)
            return
        if isinstance(value, dict):
            self.singles[position] = value
        else:
            self.auxiliary[position] = value

    def all_batches(self) -> list[tuple[Ints, pa.RecordBatch]]:
        if not self.singles:
            return self.batches
        events = pa.RecordBatch.from_struct_array(
            pa.array(self.singles.values(), pa.struct(RECORD))
        )
        return [*self.batches, (np.array(list(self.singles)), events)]
