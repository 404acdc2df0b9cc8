"""Builds each stream's operator, with the trackers that the settings ask for."""

from collections.abc import Mapping

from stream_svc.engine.engine import Engine
from stream_svc.logs import log
from stream_svc.metrics import catalog
from stream_svc.metrics.recorder import Recorder
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.settings.commands import EngineSettings
from stream_svc.stream.compat.armada import ArmadaEvents
from stream_svc.stream.compat.condor_graphite import CondorPaths
from stream_svc.stream.compat.icecube import IceCubeMetrics, sites_in
from stream_svc.stream.compat.jqueuer import JQueuer, JQueuerMetrics
from stream_svc.stream.operator import StreamOperator
from stream_svc.stream.trackers.job_sets import JobSets
from stream_svc.stream.trackers.pool import Pools
from stream_svc.stream.trackers.traces import Traces
from stream_svc.stream.trackers.tracker import Inherited, Tracker


class OperatorFactory:
    def __init__(self, settings: EngineSettings, recorder: Recorder) -> None:
        self._profiles, self.recorder = settings.compat, recorder
        self._ttl = round(settings.job_set_ttl * MICROS_PER_SECOND)
        self._is_pushing = bool(settings.graphite or settings.dogstatsd)
        self._is_tracing = settings.otlp_traces
        self._sites = sites_in(settings.icecube_sites)
        self._jqueuer = JQueuer(recorder, settings.jqueuer_max_series, self._ttl)
        recorder.constants[catalog.OPEN_LIMIT] = {(): settings.max_open_jobs}
        if "condor-graphite" in self._profiles and not settings.graphite:
            log.warning("--compat condor-graphite sends nothing without --graphite")

    def new_operator(self, engine: Engine, side_state: Mapping[str, bytes]) -> StreamOperator:
        sets = JobSets(engine, side_state.get(JobSets.side_state_name), self._ttl)
        pools = Pools(side_state.get(Pools.side_state_name))
        trackers: list[Tracker] = [sets, pools]
        if self._is_pushing:
            trackers.append(Inherited(self.recorder.job_gauges([engine.state], now_micros=0)))
        if self._is_tracing:
            trackers.append(Traces(engine, self.recorder))
        if "armada" in self._profiles:
            trackers.append(ArmadaEvents())
        if "condor-graphite" in self._profiles:
            trackers.append(CondorPaths(pools))
        if "icecube" in self._profiles:
            saved = side_state.get(IceCubeMetrics.side_state_name)
            trackers.append(IceCubeMetrics(self.recorder, self._sites, saved))
        if "jqueuer" in self._profiles:
            saved = side_state.get(JQueuerMetrics.side_state_name)
            trackers.append(JQueuerMetrics(self._jqueuer, engine, sets, saved))
        return StreamOperator(engine, self.recorder, trackers)
