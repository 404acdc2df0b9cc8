"""Something that follows one stream's records and rows, and may keep a note in its commits."""

from typing import ClassVar, NamedTuple

import pyarrow as pa

from stream_svc.engine.outputs import BatchResult
from stream_svc.metrics.catalog import Output
from stream_svc.metrics.samples import Readings
from stream_svc.model.auxiliary import AuxiliaryRecord


class Moment(NamedTuple):
    """In microseconds."""

    now: int
    """For ages and deadlines: the wall clock or, for `ingest`, the time of the latest record."""
    wall: int


class Tracker:
    """`read` may be called from any thread, and all else only from the engine's."""

    note: ClassVar[str] = ""
    """The name of its note, which is part of the stored format."""

    def take(self, records: list[AuxiliaryRecord], wall: int) -> None:
        """Records that are not about one job, and are no duplicates."""

    def observe(self, result: BatchResult, wall: int) -> dict[str, pa.RecordBatch]:
        """Return rows to add, by table."""
        return {}

    def save(self, wall: int) -> bytes | None:
        """Its note, if that has changed since the last call."""
        return None

    def read(self, moment: Moment, output: Output) -> Readings:
        """Its gauges. It may spare itself those that the output does not take."""
        return {}


class Inherited(Tracker):
    """The gauges that a stream's previous owner left in the receivers of pushes."""

    def __init__(self, gauges: Readings) -> None:
        self.gauges = gauges
