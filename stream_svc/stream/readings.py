"""The metrics that follow from the state of a process's streams."""

from collections.abc import Iterable, Mapping
from itertools import islice

from stream_svc.metrics import catalog
from stream_svc.metrics.exporters.pusher import Gauges
from stream_svc.metrics.recorder import Recorder
from stream_svc.metrics.samples import Readings
from stream_svc.stream.operator import Ledger
from stream_svc.stream.trackers.tracker import Inherited, Moment


def for_prometheus(ledgers: list[Ledger], recorder: Recorder, moment: Moment) -> Readings:
    tracked = _tracked(ledgers, recorder, moment, "prometheus")
    return recorder.read([ledger.engine for ledger in ledgers], moment.now) | tracked


def for_pushing(
    ledgers: Mapping[str, Ledger],
    recorder: Recorder,
    moment: Moment,
    output: catalog.Output,
    released: Mapping[str, Ledger] | None = None,
) -> Gauges:
    def census(of: Mapping[str, Ledger]) -> dict[str, Readings]:
        return {
            stream: recorder.census([ledger.engine], moment.now, shared_by=len(of))
            for stream, ledger in of.items()
        }

    inherited = {
        stream: tracker.gauges
        for stream, ledger in ledgers.items()
        for tracker in ledger.trackers
        if isinstance(tracker, Inherited)
    }
    whole = _tracked(ledgers.values(), recorder, moment, output)
    return Gauges(census(ledgers), whole, inherited, census(released or {}))


def _tracked(
    ledgers: Iterable[Ledger], recorder: Recorder, moment: Moment, output: catalog.Output
) -> Readings:
    merged: Readings = {}
    for tracker in (tracker for ledger in ledgers for tracker in ledger.trackers):
        for metric, values in tracker.read(moment, output).items():
            merged.setdefault(metric, {}).update(values)
    for metric, values in merged.items():
        # These cannot be summed into `_other`. The profiles' series have bounds of their own.
        if metric.prefix == catalog.PREFIX and (excess := len(values) - recorder.max_series) > 0:
            merged[metric] = dict(islice(values.items(), excess, None))
            recorder.count(catalog.DROPPED_SERIES, metric.name, by=excess)
    return merged
