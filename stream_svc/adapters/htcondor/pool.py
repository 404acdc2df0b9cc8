"""Pool snapshots, from the ads of slots and of the queue."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from stream_svc.adapters.htcondor.attributes import scaled
from stream_svc.adapters.htcondor.classads import Ad, as_amount
from stream_svc.adapters.htcondor.job_ads import ENDED, JobAd, Status
from stream_svc.adapters.kit.base import Translated
from stream_svc.adapters.kit.units import MIB
from stream_svc.errors import BadRecordError
from stream_svc.model.auxiliary import PoolSnapshot, Slot
from stream_svc.model.event import MAX_TIME_MICROS, MICROS_PER_SECOND

_RESOURCES = ("Cpus", "Memory", "Gpus")
READ = (
    *("MyType", "Name", "Machine", "SlotType", "PartitionableSlot", "DynamicSlot", "State"),
    *("Activity", "EnteredCurrentActivity", "LastHeardFrom", "MyCurrentTime"),
    *(f"{prefix}{name}" for prefix in ("", "TotalSlot", "Child") for name in _RESOURCES),
)
_SAME_SNAPSHOT_SECONDS = 60
_DYNAMIC_SUFFIX = re.compile(r"_\d+(?=@|$)")

_Amounts = list[float | None]


class _SlotAd(NamedTuple):
    name: str
    node: str | None
    kind: str
    activity: str | None
    active_since: int | None
    heard_at: int | None
    is_claimed: bool
    own: _Amounts
    """For a partitionable slot, what is left."""
    total: _Amounts
    children: _Amounts


@dataclass
class _StatusOutput:
    """One output of condor_status."""

    source: str
    line: int
    written_at: int
    slots: dict[str, _SlotAd] = field(default_factory=dict)


@dataclass
class _QueueOutput:
    """One output of condor_q."""

    time: int = 0
    statuses: dict[tuple[str, int], Status] = field(default_factory=dict)


def is_slot(ad: Ad) -> bool:
    if "ClusterId" in ad:
        return False
    kind = ad.text("MyType")
    return kind.lower() in ("machine", "slot") if kind else "Name" in ad and "Cpus" in ad


class Pool:
    def __init__(self, cluster: str) -> None:
        self._cluster = cluster
        self._outputs: list[_StatusOutput] = []
        self._queues: dict[str, _QueueOutput] = defaultdict(_QueueOutput)

    def add_slot(self, ad: Ad, source: str, line: int, written_at: int) -> None:
        """A slot that comes again begins another snapshot."""
        slot = _slot_ad(ad)
        if not self._outputs or slot.name in self._outputs[-1].slots:
            self._outputs.append(_StatusOutput(source, line, written_at))
        self._outputs[-1].slots[slot.name] = slot

    def add_job(self, job: JobAd, ad: Ad) -> None:
        """Only the queue stamps its ads, and only the queue has jobs that have not ended."""
        if (server_time := ad.whole("ServerTime")) or job.status not in ENDED:
            queue = self._queues[job.source]
            queue.time = max(queue.time, server_time or 0)
            queue.statuses[job.job_id, job.submitted_at] = Status(ad.whole("JobStatus") or 1)

    def take(self) -> Iterator[Translated]:
        for output in self._outputs:
            heard = [slot.heard_at for slot in output.slots.values() if slot.heard_at]
            time = max(heard, default=output.written_at // MICROS_PER_SECOND)
            counts = self._counts_near(time) if self._queues else None
            yield Translated(output.source, output.line, self._snapshot(time, output.slots, counts))
        self._outputs, self._queues = [], defaultdict(_QueueOutput)

    def as_polled(self, now: int) -> PoolSnapshot:
        """No output means no slots, or no jobs. Slots report rarely, so the time is the poll's."""
        slots = {name: ad for output in self._outputs for name, ad in output.slots.items()}
        return self._snapshot(now // MICROS_PER_SECOND, slots, _counts(self._queues.values()))

    def _counts_near(self, time: int) -> dict[str, int]:
        queues = sorted(self._queues.values(), key=lambda queue: -abs(queue.time - time))
        nearest = queues[-1].time
        return _counts(
            queue for queue in queues if abs(queue.time - nearest) <= _SAME_SNAPSHOT_SECONDS
        )

    def _snapshot(
        self, time: int, slots: dict[str, _SlotAd], counts: dict[str, int] | None
    ) -> PoolSnapshot:
        return PoolSnapshot(
            time=time * MICROS_PER_SECOND,
            cluster=self._cluster,
            scheduler="htcondor",
            slots=sorted(_slots(slots, time), key=lambda slot: slot.name),
            jobs=counts,
        )


def _counts(queues: Iterable[_QueueOutput]) -> dict[str, int]:
    statuses = {job: status for queue in queues for job, status in queue.statuses.items()}
    counted = Counter(statuses.values())
    return {status.name.lower(): counted[status] for status in Status}


def _slot_ad(ad: Ad) -> _SlotAd:
    if not (name := ad.text("Name")):
        raise BadRecordError("the slot has no Name: print whole ads, as `condor_status -json` does")
    flagged = [kind for kind in ("partitionable", "dynamic") if ad.value(f"{kind}Slot") is True]
    heard_at = ad.whole("LastHeardFrom") or ad.whole("MyCurrentTime")
    if heard_at and heard_at * MICROS_PER_SECOND >= MAX_TIME_MICROS:
        raise BadRecordError(f"LastHeardFrom {heard_at} is not a time from 1970 to 2100")
    return _SlotAd(
        name=name,
        node=ad.text("Machine") or name.rpartition("@")[2],
        kind=flagged[0] if flagged else (ad.text("SlotType") or "static").lower(),
        activity=(ad.text("Activity") or "").lower() or None,
        active_since=ad.whole("EnteredCurrentActivity"),
        heard_at=heard_at,
        is_claimed=(ad.text("State") or "").lower() in ("claimed", "preempting"),
        own=[ad.amount(resource) for resource in _RESOURCES],
        total=[ad.amount(f"TotalSlot{resource}") for resource in _RESOURCES],
        children=[_sum(ad.value(f"Child{resource}")) for resource in _RESOURCES],
    )


def _sum(values: object) -> float | None:
    if not isinstance(values, list):
        return None
    amounts = [amount for value in values if (amount := as_amount(value)) is not None]
    return sum(amounts) if amounts or not values else None


def _slots(ads: dict[str, _SlotAd], time: int) -> Iterator[Slot]:
    families: dict[str, list[_SlotAd]] = defaultdict(list)
    for ad in ads.values():
        if ad.kind == "dynamic":
            families[_DYNAMIC_SUFFIX.sub("", ad.name, count=1)].append(ad)
    for ad in ads.values():
        if ad.kind == "partitionable":
            yield _slot(ad, time, *_shares(ad, families.pop(ad.name, [])))
        elif ad.kind != "dynamic":
            used = [own if ad.is_claimed or own is None else 0 for own in ad.own]
            yield _slot(ad, time, ad.own, used)
    for name, children in families.items():  # their parent was not printed
        parent = children[0]._replace(name=name, activity=None, active_since=None)
        yield _slot(parent, time, [None] * len(_RESOURCES), _used_by(children))


def _used_by(children: list[_SlotAd]) -> _Amounts:
    return [_sum([child.own[at] for child in children] or None) for at in range(len(_RESOURCES))]


def _shares(ad: _SlotAd, children: list[_SlotAd]) -> tuple[_Amounts, _Amounts]:
    """The parent's own figures come first: its children's ads may be stale, or filtered out."""
    totals, used = list(ad.total), list(ad.children)
    for at, (left, of_children) in enumerate(zip(ad.own, _used_by(children), strict=True)):
        total = totals[at]
        if used[at] is None:
            used[at] = of_children if total is None or left is None else max(total - left, 0)
        if total is None and left is not None and (taken := used[at]) is not None:
            totals[at] = left + taken
    return totals, used


def _slot(ad: _SlotAd, time: int, totals: _Amounts, used: _Amounts) -> Slot:
    return Slot(
        name=ad.name,
        node=ad.node,
        activity=ad.activity,
        activity_seconds=max(time - ad.active_since, 0) if ad.active_since else None,
        cpu=totals[0],
        cpu_used=used[0],
        memory_bytes=scaled(totals[1], MIB),
        memory_used_bytes=scaled(used[1], MIB),
        gpu=totals[2],
        gpu_used=used[2],
    )
