"""The simulated cluster's nodes and open jobs, as they follow from its events."""

from collections import Counter, defaultdict
from typing import NamedTuple

from stream_svc.codecs.lenient import Event
from stream_svc.demo.simulator import CLUSTER
from stream_svc.model.pool import PoolSnapshot, Slot


class _Size(NamedTuple):
    cpu: float
    gpu: float
    memory_bytes: int


_NODES = {
    f"{queue}-{number:03}": _Size(cpu, gpu, cpu * 8 * 2**30)
    for queue, cpu, gpu in (("short", 8, 0), ("long", 256, 0), ("gpu", 64, 8), ("scavenger", 8, 2))
    for number in range(40)
}
_ENDINGS = ("succeeded", "failed", "cancelled")
_STATUS_AFTER = {
    **dict.fromkeys(("submitted", "released", "preempted", "requeued"), "idle"),
    **dict.fromkeys(("leased", "running", "resumed"), "running"),
    "held": "held",
    "suspended": "suspended",
}


class Pool:
    def __init__(self) -> None:
        self.open_jobs: dict[str, Event] = {}
        """Each job's fields so far, by its id."""

    def follow(self, event: Event) -> None:
        if "task_id" in event or event["event"] == "usage":
            return
        if event["event"] in _ENDINGS:
            del self.open_jobs[event["job_id"]]
        else:
            self.open_jobs.setdefault(event["job_id"], {}).update(event)

    def snapshot(self, time: int) -> PoolSnapshot:
        statuses = Counter(dict.fromkeys(_STATUS_AFTER.values(), 0))
        used: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for job in self.open_jobs.values():
            status = _STATUS_AFTER[job["event"]]
            statuses[status] += 1
            if status in ("running", "suspended"):
                hosts = job.get("hosts") or [job["node"]]
                for host in hosts:
                    for resource in _Size._fields:
                        used[host][resource] += job.get(resource, 0) / len(hosts)
        slots = [_slot(node, size, used[node]) for node, size in _NODES.items()]
        return PoolSnapshot(time=time, cluster=CLUSTER, slots=slots, jobs=dict(statuses))


def _slot(node: str, size: _Size, used: dict[str, float]) -> Slot:
    """The simulator places jobs at random, so a node may be asked for more than it has."""
    cpu = min(used["cpu"], size.cpu)
    return Slot(
        name=node,
        node=node,
        activity="idle" if not cpu else "mixed" if cpu < size.cpu else "allocated",
        cpu=size.cpu,
        cpu_used=cpu,
        gpu=size.gpu,
        gpu_used=min(used["gpu"], size.gpu),
        memory_bytes=size.memory_bytes,
        memory_used_bytes=min(int(used["memory_bytes"]), size.memory_bytes),
    )
