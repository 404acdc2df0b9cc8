"""Each cluster's latest pool snapshot."""

from collections import Counter
from collections.abc import Iterable, Iterator

import msgspec

from stream_svc.metrics import catalog as m
from stream_svc.metrics.catalog import Output
from stream_svc.metrics.samples import Readings
from stream_svc.model.auxiliary import AuxiliaryRecord, PoolSnapshot
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.stream.trackers.tracker import ReadTime, Tracker

_STALE_AFTER = 15 * 60 * MICROS_PER_SECOND
_FORGOTTEN_AFTER = 7 * 86400 * MICROS_PER_SECOND
_MOST_CLUSTERS, _MOST_VALUES = 1000, 100
_RESOURCES = {
    "cpu": ("cpu", "cpu_used"),
    "gpu": ("gpu", "gpu_used"),
    "memory": ("memory_bytes", "memory_used_bytes"),
}


class Pool(msgspec.Struct, frozen=True):
    snapshot: PoolSnapshot
    heard_at: int
    activities: list[str] = []
    statuses: list[str] = []
    """Of earlier snapshots too. A receiver of pushes keeps the last value, so these go to 0."""


class Pools(Tracker):
    side_state_name = "pools"

    def __init__(self, saved: bytes | None) -> None:
        self._latest = msgspec.json.decode(saved or b"{}", type=dict[str, Pool])
        self._changed = False

    def take(self, records: list[AuxiliaryRecord], wall: int) -> None:
        latest = {c: h for c, h in self._latest.items() if wall - h.heard_at < _FORGOTTEN_AFTER}
        for snapshot in records:
            if not isinstance(snapshot, PoolSnapshot):
                continue
            known = latest.get(snapshot.cluster)
            # One snapshot from the far future must not hide all that follow it.
            if (
                not known
                or not snapshot.time < known.snapshot.time <= known.heard_at + _STALE_AFTER
            ):
                before = latest.pop(snapshot.cluster, None) or Pool(snapshot, wall)
                activities = _latest_values(before.activities, _activities(snapshot))
                statuses = _latest_values(before.statuses, snapshot.jobs)
                latest[snapshot.cluster] = Pool(snapshot, wall, activities, statuses)
                self._changed = True
        self._latest = dict(list(latest.items())[-_MOST_CLUSTERS:])

    def save(self, wall: int) -> bytes | None:
        changed, self._changed = self._changed, False
        return msgspec.json.encode(self._latest) if changed else None

    def read(self, at: ReadTime, output: Output) -> Readings:
        readings: Readings = {}
        for cluster, pool in self._latest.items():
            readings.setdefault(m.POOL_TIME, {})[cluster,] = pool.snapshot.time / MICROS_PER_SECOND
        for pool in self.fresh(at):
            snapshot = pool.snapshot
            slots, values = snapshot.slots or [], {}
            for resource, fields in _RESOURCES.items():
                for metric, field in zip((m.POOL_CAPACITY, m.POOL_USED), fields, strict=True):
                    if known := [x for slot in slots if (x := getattr(slot, field)) is not None]:
                        values[metric, resource] = sum(known)
            for metric, earlier, counts in (
                (m.POOL_SLOTS, pool.activities, _activities(snapshot)),
                (m.POOL_JOBS, pool.statuses, snapshot.jobs),
            ):
                if counts is not None:
                    values |= {
                        (metric, label): counts.get(label, 0) for label in (*earlier, *counts)
                    }
            for (metric, label), value in values.items():
                readings.setdefault(metric, {})[snapshot.cluster, label] = value
        return readings

    def fresh(self, at: ReadTime) -> Iterator[Pool]:
        """Without those of clusters that have stopped reporting."""
        return (one for one in self._latest.values() if at.wall - one.heard_at < _STALE_AFTER)


def _activities(snapshot: PoolSnapshot) -> Counter[str] | None:
    slots = snapshot.slots
    return None if slots is None else Counter(slot.activity or "" for slot in slots)


def _latest_values(earlier: list[str], now: Iterable[str] | None) -> list[str]:
    return list(dict.fromkeys([*(now or ()), *earlier]))[:_MOST_VALUES]
