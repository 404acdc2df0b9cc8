"""The metrics of `forward`: their definitions and their values."""

from stream_svc.metrics.catalog import Metric, MetricType
from stream_svc.metrics.exporters.prometheus import exposition

PREFIX = "stream_svc_forward_"
RESULTS = ("sent", "rejected", "skipped", "already_sent")
CATALOG: list[Metric] = []


def _metric(name: str, kind: MetricType, doc: str, *labels: str) -> Metric:
    CATALOG.append(Metric(name, kind, doc, labels, prefix=PREFIX))
    return CATALOG[-1]


RECORDS = _metric(
    "records_total",
    "counter",
    "Records: sent, rejected (sent for the rejects table), skipped (by --since) or already_sent "
    "(by an earlier call).",
    "result",
)
PASSED_OVER = _metric("passed_over_total", "counter", "Unknown event types and fields.")
UNMAPPED = _metric("skipped_by_mapping_total", "counter", "Records of which a mapping made no row.")
SEND_FAILURES = _metric("send_failures_total", "counter", "Failed attempts to send to Kafka.")
UNACKNOWLEDGED = _metric("unacknowledged_records", "gauge", "Records that wait for Kafka.")
LAST_ROUND = _metric(
    "last_round_timestamp_seconds", "gauge", "When all that had been read was last in Kafka."
)
SOURCE_UP = _metric("source_up", "gauge", "1 if the source can be read, else 0.", "source")
SOURCE_FAILURES = _metric(
    "source_failures_total", "counter", "Failed polls, reads and connections.", "source"
)
SOURCE_GAPS = _metric(
    "source_gaps_total", "counter", "Times that a source may have dropped unread records.", "source"
)
LAG_BYTES = _metric("lag_bytes", "gauge", "Unread bytes of the file that is being read.", "source")
LAG_RECORDS = _metric("lag_records", "gauge", "Unread records of a Kafka source.", "source")
ROTATIONS = _metric("rotations_total", "counter", "Rotations and truncations of a file.", "source")
LAST_POLL = _metric("last_poll_timestamp_seconds", "gauge", "When a poll last worked.", "source")


class ForwardRecorder:
    """The current value of each metric, by its labels."""

    def __init__(self) -> None:
        self._values: dict[Metric, dict[tuple[str, ...], float]] = {
            metric: {} if metric.own_labels else {(): 0} for metric in CATALOG
        }
        self._values[RECORDS] = {(result,): 0 for result in RESULTS}

    def count(self, metric: Metric, *labels: str, by: float = 1) -> None:
        self.set(metric, self.value(metric, *labels) + by, *labels)

    def set(self, metric: Metric, value: float, *labels: str) -> None:
        self._values[metric][labels] = value

    def value(self, metric: Metric, *labels: str) -> float:
        return self._values[metric].get(labels, 0)

    async def exposition(self) -> bytes:
        # A copy, since a source's thread may add a series meanwhile.
        readings = {metric: values.copy() for metric, values in self._values.items()}
        return exposition(readings, (), with_process=True)
