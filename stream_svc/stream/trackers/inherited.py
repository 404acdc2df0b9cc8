"""The gauges that a stream's previous owner left in the receivers of pushes."""

from stream_svc.metrics.samples import Readings
from stream_svc.stream.trackers.tracker import Tracker


class Inherited(Tracker):
    def __init__(self, gauges: Readings) -> None:
        self.gauges = gauges
