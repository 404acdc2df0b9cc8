"""The paths of the HTCondor Graphite reporter."""

from collections import Counter, defaultdict

from stream_svc.metrics.catalog import Metric, Output
from stream_svc.metrics.samples import Readings
from stream_svc.stream.trackers.pool import Pools
from stream_svc.stream.trackers.tracker import ReadTime, Tracker

_MIB = 2**20


def _path(name: str, *labels: str) -> Metric:
    return Metric(name, "gauge", "", free_labels=labels, prefix="condor.", outputs=("graphite",))


_OF_A_SLOT = (_path("{slot}.cpus", "slot"), _path("{slot}.mem", "slot"))
_TOTALS = (_path("total.cpus"), _path("total.mem"))
_JOBS = {
    status: _path(f"total.jobs{status.replace('_', '')}")
    for status in ("idle", "running", "held", "transferring_output", "suspended")
}


class CondorPaths(Tracker):
    def __init__(self, pools: Pools) -> None:
        self._pools = pools

    def read(self, at: ReadTime, output: Output) -> Readings:
        readings: Readings = defaultdict(Counter)
        for pool in self._pools.fresh(at) if output == "graphite" else ():
            snapshot = pool.snapshot
            if snapshot.scheduler not in (None, "htcondor"):
                continue
            if snapshot.slots is not None:
                for total in _TOTALS:
                    readings[total][()] += 0
            for slot in snapshot.slots or ():
                name = slot.name.removeprefix("slot1@") or slot.name or "-"
                used = (slot.cpu_used or 0, (slot.memory_used_bytes or 0) / _MIB)
                for own, total, amount in zip(_OF_A_SLOT, _TOTALS, used, strict=True):
                    readings[own][name,] += amount
                    readings[total][()] += amount
            if snapshot.jobs is not None:
                for status, path in _JOBS.items():
                    readings[path][()] += snapshot.jobs.get(status, 0)
        return readings
