"""Pool snapshots, from what sinfo and squeue say."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from stream_svc.adapters.kit.base import Translated
from stream_svc.adapters.kit.units import MIB
from stream_svc.adapters.slurm.identity import DEFAULT_CLUSTER
from stream_svc.adapters.slurm.job_states import queue_status
from stream_svc.adapters.slurm.json_values import at, listed, number, text, words
from stream_svc.adapters.slurm.sacct_json import state_of
from stream_svc.adapters.slurm.values import gres_gpus
from stream_svc.model.array_ranges import element_count
from stream_svc.model.auxiliary import PoolSnapshot, Slot
from stream_svc.model.event import MAX_TIME_MICROS, MICROS_PER_SECOND

_CLUSTER = re.compile(r'"cluster"\s*:\s*"([\w.-]{1,256})"')
_LAST_UPDATE = re.compile(r'"last_update"\s*:\s*(?:\{[^{}]*"number"\s*:\s*)?([1-9]\d{8,9})\b')


def no_jobs() -> Counter[str]:
    return Counter(dict.fromkeys(("idle", "running", "held", "suspended"), 0))


def slot(
    name: str,
    activity: str | None,
    cpus: tuple[float | None, float | None],
    mebibytes: tuple[int | None, int | None],
    gres: tuple[str | None, str | None],
) -> Slot:
    """Each pair is what the node has, and what is allocated."""
    memory, memory_used = (
        None if size is None or size >= 2**42 else size * MIB for size in mebibytes
    )
    gpu, gpu_used = (gres_gpus(listing or "") for listing in gres)
    return Slot(
        name=name,
        node=name,
        activity=activity,
        cpu=cpus[0],
        cpu_used=cpus[1],
        memory_bytes=memory,
        memory_used_bytes=memory_used,
        gpu=gpu,
        gpu_used=gpu_used,
    )


@dataclass
class SnapshotBuilder:
    """Gathers one snapshot from the output of sinfo or of squeue, or of one of each."""

    source: str
    written_at: int
    time: int | None = None
    cluster: str | None = None
    slots: dict[str, Slot] | None = None
    jobs: Counter[str] | None = None

    def add_job(self, job: Any) -> None:
        self.jobs = no_jobs() if self.jobs is None else self.jobs
        self.cluster = self.cluster or text(at(job, "cluster"))
        state = state_of(words(at(job, "job_state"))) or ""
        status = queue_status(state, is_held=number(at(job, "priority")) == 0)
        self.jobs[status] += element_count(f"_[{text(at(job, 'array_task_string'))}]")

    def add_nodes(self, entry: Any) -> None:
        self.slots = self.slots or {}
        found = _of_group(entry) if isinstance(at(entry, "nodes"), dict) else _of_node(entry)
        self.slots |= {one.name: one for one in found}

    def read_envelope(self, envelope: str) -> None:
        if named := _CLUSTER.search(envelope):
            self.cluster = self.cluster or named[1]
        if updated := _LAST_UPDATE.search(envelope):
            self.time = min(int(updated[1]) * MICROS_PER_SECOND, MAX_TIME_MICROS)

    def absorb(self, other: "SnapshotBuilder") -> bool:
        """Take the other half of a snapshot, if that is what it is."""
        clusters = {self.cluster, other.cluster} - {None}
        has_both = (self.slots, other.slots).count(None) == (self.jobs, other.jobs).count(None) == 1
        if len(clusters) > 1 or not has_both:
            return False
        self.time, self.cluster = self.time or other.time, self.cluster or other.cluster
        self.slots = other.slots if self.slots is None else self.slots
        self.jobs = other.jobs if self.jobs is None else self.jobs
        return True

    def snapshot(self, cluster: str | None) -> Translated:
        snapshot = PoolSnapshot(
            time=self.time or self.written_at,
            cluster=cluster or self.cluster or DEFAULT_CLUSTER,
            scheduler="slurm",
            slots=None if self.slots is None else list(self.slots.values()),
            jobs=None if self.jobs is None else dict(self.jobs),
        )
        return Translated(self.source, 1, snapshot)


def _of_node(node: Any) -> Iterator[Slot]:
    """Until 22.05, and `scontrol show nodes --json`."""
    if name := text(at(node, "name")):
        yield slot(
            name,
            _activity(words(at(node, "state")) + words(at(node, "state_flags"))),
            (number(at(node, "cpus")), number(at(node, "alloc_cpus"))),
            (number(at(node, "real_memory")), number(at(node, "alloc_memory"))),
            (text(at(node, "gres")), text(at(node, "gres_used"))),
        )


def _of_group(group: Any) -> Iterator[Slot]:
    """Later releases list like nodes together, once for each partition, with their CPUs summed."""
    names = [name for node in listed(at(group, "nodes", "nodes")) if (name := text(node))]
    total, used = (number(at(group, "cpus", key)) for key in ("total", "allocated"))
    memory_used = number(at(group, "memory", "allocated"))
    for name in names:
        yield slot(
            name,
            _activity(words(at(group, "node", "state"))),
            (total and total / len(names), used and used / len(names)),
            (
                number(at(group, "memory", "minimum")),
                memory_used if len(names) == 1 or not memory_used else None,
            ),
            (text(at(group, "gres", "total")), text(at(group, "gres", "used"))),
        )


def _activity(state_and_flags: list[str]) -> str | None:
    """The word that sinfo prints."""
    state, *flags = state_and_flags or [""]
    if "DRAIN" in flags:
        return "draining" if state in ("ALLOCATED", "MIXED") else "drained"
    return state.lower() or None
