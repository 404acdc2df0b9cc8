"""The event fields that a record's `key=value` pairs give."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from stream_svc.adapters.kit.units import Amounts, parse_duration, powers
from stream_svc.adapters.kit.values import MOST_UNITS, amount, instant, labels, whole, word
from stream_svc.codecs.lenient import Event
from stream_svc.model.event import MAX_HOSTS

Pairs = Mapping[str, str]

_PREFIXES = {"": 1} | powers(1024, "kmgtp")
_SIZES = Amounts(
    float,
    {
        prefix + unit: scale * size
        for prefix, scale in _PREFIXES.items()
        for unit, size in (("", 1), ("b", 1), ("w", 8))
    },
)
_SLOTS = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?(?:\*(\d{1,9}))?", re.ASCII)
_GPU_MODEL = re.compile(r"(?:^|:)gpu_(?:type|model)=([\w.-]+)")

# A negative Exit_status is the server's own, and its meaning differs.
_PBS_REASONS = {-4: "node_failure", -14: "node_failure", -20: "node_failure"}
_PBS_REASONS |= {-26: "oom", -27: "oom", -28: "timeout", -29: "timeout"}
_TORQUE_REASONS = {-4: "node_failure", -10: "oom", -11: "timeout", -12: "timeout"}


class _Size(NamedTuple):
    cpu: float | None = None
    gpu: float | None = None
    memory: float | None = None


def carried_fields(job_id: str, pairs: Pairs) -> Event:
    """What was allocated where the record says so, and otherwise what was asked for."""

    def asked(*names: str) -> str:
        return next(filter(None, (pairs.get(f"Resource_List.{name}") for name in names)), "")

    vnodes = _of_vnodes(pairs.get("exec_vnode", ""))
    nodes = _of_nodes(asked("nodes", "neednodes", "nodect"))
    hosts, slots = _of_hosts(pairs.get("exec_host", ""))
    cpu = vnodes.cpu or slots or nodes.cpu or amount(asked("ncpus", "procs"), MOST_UNITS)
    gpus = [vnodes.gpu, _of_hosts(pairs.get("exec_gpus", ""))[1], nodes.gpu]
    gpu = next(filter(None, gpus), amount(asked("ngpus", "gpus", "gpu"), MOST_UNITS))
    per_process = (_size(asked("pmem")) or 0) * (cpu or 0)
    model = _GPU_MODEL.search(asked("select"))
    number = job_id.partition(".")[0]
    array = re.match(r"(\d+)[\[-]", number)
    project = pairs.get("project", "").removeprefix("_pbs_project_default")
    fields = {
        "queue": word(pairs.get("queue")),
        "job_set": array and array[1],
        "owner": word(pairs.get("user")),
        "account": word(pairs.get("account") or project),
        "name": word(pairs.get("jobname")),
        "cpu": cpu or None,
        "memory_bytes": whole(vnodes.memory or _size(asked("mem")) or per_process or None),
        "gpu": gpu,
        "gpu_type": word(asked("gpu_type", "gpu_model") or (model and model[1])) if gpu else None,
        "num_nodes": len(hosts) or whole(asked("nodect"), MOST_UNITS) or None,
        "time_limit_seconds": parse_duration(asked("walltime")) or None,
        "eligible_at": instant(pairs.get("etime")),
        "labels": labels(display_id=number, group=pairs.get("group"), project=project),
    }
    return {name: value for name, value in fields.items() if value is not None}


def placement(pairs: Pairs) -> Event:
    hosts = _of_hosts(pairs.get("exec_host", ""))[0]
    return {"node": hosts[0], "hosts": hosts[:MAX_HOSTS]} if hosts else {}


def walltime(pairs: Pairs) -> float | None:
    return parse_duration(pairs.get("resources_used.walltime", ""))


def usage(pairs: Pairs) -> Event:
    return {
        "cpu_seconds_used": parse_duration(pairs.get("resources_used.cput", "")),
        "memory_used_bytes": whole(_size(pairs.get("resources_used.mem", ""))) or None,
    }


def outcome(pairs: Pairs) -> Event:
    """How the run ended, by its own record."""
    text = pairs.get("Exit_status", "")
    if not re.fullmatch(r"-?[0-9]{1,9}", text):
        return {"event": "failed"}
    if not (status := int(text)):
        return {"event": "succeeded", "exit_code": 0}
    if status < 0:
        is_torque = not pairs.keys() & {"exec_vnode", "run_count", "project"}
        reason = (_TORQUE_REASONS if is_torque else _PBS_REASONS).get(status, "error")
        return {"event": "failed", "reason": reason, "labels": {"native_state": text}}
    code = status - 128 if 256 < status <= 320 else status
    limit = parse_duration(pairs.get("Resource_List.walltime", ""))
    reason = "error"
    if 128 < code <= 192:
        reason = "timeout" if limit and (walltime(pairs) or 0) >= limit else "signal"
    return {"event": "failed", "reason": reason, "exit_code": code}


def _size(text: str) -> float | None:
    return _SIZES.parse(text.lower())


@lru_cache(maxsize=256)
def _of_vnodes(text: str) -> _Size:
    """`(a:ncpus=4:mem=1gb+b:ncpus=4)+(c:ncpus=2)`."""

    def total(name: str) -> float | None:
        values = re.findall(rf":{name}=([^:+)]*)", text)
        sizes = [size for value in values if (size := _size(value)) is not None]
        return sum(sizes) if sizes and len(sizes) == len(values) else None

    cpu, gpu = (amount(total(name), MOST_UNITS) for name in ("ncpus", "ngpus"))
    return _Size(cpu, gpu, total("mem"))


@lru_cache(maxsize=256)
def _of_hosts(text: str) -> tuple[list[str], float | None]:
    """The hosts and the number of slots in `a/0*4`, `a/0+a/1` or `a/0-3,7`."""
    chunks = [chunk.partition("/") for chunk in text.split("+")]
    hosts = list(dict.fromkeys(name for host, _, _ in chunks if (name := word(host))))
    ranges = [_SLOTS.fullmatch(part) for _, _, slots in chunks for part in slots.split(",")]
    if not all(ranges):
        return hosts, None
    counts = (int(m[3] or int(m[2] or m[1]) - int(m[1]) + 1) for m in ranges if m)
    return hosts, amount(sum(counts), MOST_UNITS)


@lru_cache(maxsize=256)
def _of_nodes(text: str) -> _Size:
    """Torque's request, such as `2:ppn=8:gpus=1+n7:ppn=4`."""
    cpu = gpu = 0
    for chunk in text.split("+"):
        first = re.match(r"(\d{1,9})(?::|$)", chunk)
        each = dict(re.findall(r":(ppn|gpu)s?=(\d{1,9})", chunk))
        count = int(first[1]) if first else 1
        cpu += count * int(each.get("ppn", 1))
        gpu += count * int(each.get("gpu", 0))
    return _Size(amount(cpu, MOST_UNITS) if "ppn=" in text else None, amount(gpu, MOST_UNITS))
