"""The metrics that follow from the state of a process's streams."""

from collections.abc import Iterable, Mapping
from itertools import islice

from stream_svc.metrics import catalog
from stream_svc.metrics.exporters.pusher import Gauges
from stream_svc.metrics.recorder import Recorder
from stream_svc.metrics.samples import Readings
from stream_svc.stream.operator import StreamOperator
from stream_svc.stream.trackers.tracker import Inherited, Moment


def for_prometheus(operators: list[StreamOperator], recorder: Recorder, moment: Moment) -> Readings:
    tracked = _tracked(operators, recorder, moment, "prometheus")
    return recorder.read([operator.engine for operator in operators], moment.now) | tracked


def for_pushing(
    operators: Mapping[str, StreamOperator],
    recorder: Recorder,
    moment: Moment,
    output: catalog.Output,
    released: Mapping[str, StreamOperator] | None = None,
) -> Gauges:
    def census(of: Mapping[str, StreamOperator]) -> dict[str, Readings]:
        return {
            stream: recorder.census([operator.engine], moment.now, shared_by=len(of))
            for stream, operator in of.items()
        }

    inherited = {
        stream: tracker.gauges
        for stream, operator in operators.items()
        for tracker in operator.trackers
        if isinstance(tracker, Inherited)
    }
    whole = _tracked(operators.values(), recorder, moment, output)
    return Gauges(census(operators), whole, inherited, census(released or {}))


def _tracked(
    operators: Iterable[StreamOperator], recorder: Recorder, moment: Moment, output: catalog.Output
) -> Readings:
    merged: Readings = {}
    for tracker in (tracker for operator in operators for tracker in operator.trackers):
        for metric, values in tracker.read(moment, output).items():
            merged.setdefault(metric, {}).update(values)
    for metric, values in merged.items():
        # These cannot be summed into `_other`. The profiles' series have bounds of their own.
        if metric.prefix == catalog.PREFIX and (excess := len(values) - recorder.max_series) > 0:
            merged[metric] = dict(islice(values.items(), excess, None))
            recorder.count(catalog.DROPPED_SERIES, metric.name, by=excess)
    return merged
