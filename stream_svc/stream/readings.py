"""The metrics that follow from the state of a process's streams."""

from collections.abc import Iterable, Mapping
from itertools import islice

from stream_svc.metrics import catalog
from stream_svc.metrics.exporters.sink import Gauges
from stream_svc.metrics.recorder import Recorder
from stream_svc.metrics.samples import Readings
from stream_svc.stream.operator import StreamOperator
from stream_svc.stream.trackers.tracker import Inherited, ReadTime


def for_prometheus(operators: list[StreamOperator], recorder: Recorder, at: ReadTime) -> Readings:
    tracked = _tracked(operators, recorder, at, "prometheus")
    return recorder.read([operator.engine.state for operator in operators], at.now) | tracked


def for_pushing(
    operators: Mapping[str, StreamOperator],
    recorder: Recorder,
    at: ReadTime,
    output: catalog.Output,
    released: Mapping[str, StreamOperator] | None = None,
) -> Gauges:
    def by_stream(of: Mapping[str, StreamOperator]) -> dict[str, Readings]:
        return {
            stream: recorder.job_gauges([operator.engine.state], at.now, shared_by=len(of))
            for stream, operator in of.items()
        }

    inherited = {
        stream: tracker.gauges
        for stream, operator in operators.items()
        for tracker in operator.trackers
        if isinstance(tracker, Inherited)
    }
    whole = _tracked(operators.values(), recorder, at, output)
    return Gauges(by_stream(operators), whole, inherited, by_stream(released or {}))


def _tracked(
    operators: Iterable[StreamOperator], recorder: Recorder, at: ReadTime, output: catalog.Output
) -> Readings:
    merged: Readings = {}
    for tracker in (tracker for operator in operators for tracker in operator.trackers):
        for metric, values in tracker.read(at, output).items():
            merged.setdefault(metric, {}).update(values)
    for metric, values in merged.items():
        # These cannot be summed into `_other`. The profiles' series have bounds of their own.
        if metric.prefix == catalog.PREFIX and (excess := len(values) - recorder.max_series) > 0:
            merged[metric] = dict(islice(values.items(), excess, None))
            recorder.count(catalog.DROPPED_SERIES, metric.name, by=excess)
    return merged
