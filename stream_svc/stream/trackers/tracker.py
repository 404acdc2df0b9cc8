"""A tracker follows one stream's records and rows, and may keep side state in its commits."""

from typing import ClassVar, NamedTuple

import pyarrow as pa

from stream_svc.engine.outputs import BatchResult
from stream_svc.metrics.catalog import Output
from stream_svc.metrics.samples import Readings
from stream_svc.model.auxiliary import AuxiliaryRecord


class ReadTime(NamedTuple):
    """When gauges are read, in microseconds."""

    now: int
    """For ages and deadlines: the wall clock or, for `ingest`, the time of the latest record."""
    wall: int


class Tracker:
    """`read` may be called from any thread, and all else only from the engine's."""

    side_state_name: ClassVar[str] = ""
    """The name under which it saves, which is part of the stored format."""

    def take(self, records: list[AuxiliaryRecord], wall: int) -> None:
        """Take declarations and pool snapshots. Duplicates are already left out."""

    def observe(self, result: BatchResult, wall: int) -> dict[str, pa.RecordBatch]:
        """Take the rows of a batch that was applied, and return rows to add, by table."""
        return {}

    def save(self, wall: int) -> bytes | None:
        """Its side state, if that has changed since the last call."""
        return None

    def read(self, at: ReadTime, output: Output) -> Readings:
        """Its gauges. It may spare itself those that the output does not take."""
        return {}


class Inherited(Tracker):
    """The gauges that a stream's previous owner left in the receivers of pushes."""

    def __init__(self, gauges: Readings) -> None:
        self.gauges = gauges
