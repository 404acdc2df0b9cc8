"""The fields that each member of Armada's event gives. Free text is never taken."""

import math
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from stream_svc.adapters.armada.messages import ERROR_KINDS
from stream_svc.adapters.kit import values
from stream_svc.adapters.kit.text import as_text
from stream_svc.adapters.kit.units import Amounts, powers
from stream_svc.codecs.lenient import Event

_CPU, _MEMORY, _GPU, _DISK = _USED = b"cpu", b"memory", b"nvidia.com/gpu", b"ephemeral-storage"
# Nodes' labels that name their GPUs' model: NVIDIA's, Google's and Karpenter's.
_GPU_MODEL_LABELS = (
    b"nvidia.com/gpu.product",
    b"cloud.google.com/gke-accelerator",
    b"karpenter.k8s.aws/instance-gpu-name",
)
_OWN_ANNOTATIONS = "armadaproject.io/"
_MOST_LABELS = 1000
_KUBERNETES_REASONS = {1: "preempted", 2: "oom", 3: "timeout"}  # 1 is an eviction
_REASONS = {
    "jobRunPreemptedError": "preempted",
    "leaseExpired": "node_failure",
    "gangJobUnschedulable": "rejected",
    "jobRejected": "rejected",
}
_SUFFIXES: dict[str, Decimal | int] = {
    **{suffix: 1 / Decimal(scale) for suffix, scale in powers(1000, "mun").items()},
    **powers(1000, "kMGTPE"),
    **powers(1024, ("Ki", "Mi", "Gi", "Ti", "Pi", "Ei")),
    "K": 1000,
}
_QUANTITIES = Amounts(
    Decimal,
    _SUFFIXES,
    number=r"[+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})(?:[eE][+-]?[0-9]{1,3})?",
)


def text(value: bytes) -> str | None:
    return as_text(value) or None


def of_submission(submit: Any, annotations_kept: tuple[str, ...]) -> Event:
    pod, meta = submit.main.with_avoid_list.pod, submit.meta
    requests = _requests(pod)
    labels = {"namespace": as_text(meta.namespace), "priority": str(submit.priority)}
    for entry in meta.annotations:
        if (key := as_text(entry.key)).startswith(_OWN_ANNOTATIONS) or key in annotations_kept:
            labels[key] = as_text(entry.value)
    labels = {as_text(entry.key): as_text(entry.value) for entry in meta.labels} | labels
    return {
        "priority_class": text(pod.priority_class),
        "cpu": values.amount(_cores(requests.get(_CPU)), values.MOST_UNITS),
        "gpu": values.amount(_cores(requests.get(_GPU)), values.MOST_UNITS),
        "gpu_type": _gpu_type(pod) if requests.get(_GPU) else None,
        "memory_bytes": _bytes(requests.get(_MEMORY)),
        "ephemeral_storage_bytes": _bytes(requests.get(_DISK)),
        "time_limit_seconds": values.amount(pod.deadline_seconds) or None,
        "labels": {key: value for key, value in list(labels.items())[-_MOST_LABELS:] if value},
    }


def of_lease(leased: Any) -> Event:
    labels = {"executor": text(leased.executor), "pool": text(leased.pool)}
    return {"node": text(leased.node), "labels": {k: v for k, v in labels.items() if v}}


def of_pod(on_node: Any) -> Event:
    node = next(filter(None, (text(info.pod.node) for info in on_node.resources)), None)
    return {"node": node, "hosts": [node], "num_nodes": 1} if node else {}


def of_utilisation(used: Any) -> Event:
    return {
        "node": text(used.resource.pod.node),
        "memory_used_bytes": _bytes(_amounts(used.highest).get(_MEMORY)),
        "cpu_seconds_used": _cores(_amounts(used.cumulative).get(_CPU)),
    }


def of_errors(errors: Iterable[Any]) -> Event | None:
    """Of the first terminal one; None if there is none."""
    if (error := next((error for error in errors if error.terminal), None)) is None:
        return None
    kind = next((kind for kind in ERROR_KINDS if error.HasField(kind)), "")
    containers = [error.containerError, *error.podError.containers]
    causes = (_KUBERNETES_REASONS.get(part.reason) for part in (error.podError, *containers))
    labels = {"error": kind, "failure_category": as_text(error.category[:256])}
    return {
        "reason": _REASONS.get(kind) or next(filter(None, causes), "error"),
        "exit_code": next((c.exit_code for c in containers if c.exit_code), None),
        "labels": {key: value for key, value in labels.items() if value},
    }


def _gpu_type(pod: Any) -> str | None:
    selected = {entry.key: entry.value for entry in pod.node_selector}
    return next((text(selected[key]) for key in _GPU_MODEL_LABELS if key in selected), None)


def _requests(pod: Any) -> dict[bytes, Decimal]:
    """Sidecars run beside the containers; other init containers run before them, one at a time."""
    totals: dict[bytes, Decimal] = defaultdict(Decimal)
    sidecars = [c for c in pod.init_containers if c.restart_policy == b"Always"]
    for container in (*pod.containers, *sidecars):
        for name, amount in _amounts(container.resources.requests).items():
            totals[name] += amount
    for container in pod.init_containers:
        for name, amount in _amounts(container.resources.requests).items():
            totals[name] = max(totals[name], amount)
    for container in (*pod.containers, *pod.init_containers):  # a part of a sum would mislead
        asked = container.resources.requests
        for name in {entry.key for entry in asked} - _amounts(asked).keys():
            totals.pop(name, None)
    return totals


def _amounts(entries: Iterable[Any]) -> dict[bytes, Decimal]:
    """One that makes no sense is left out."""
    parsed = {e.key: parse_quantity(as_text(e.value.text)) for e in entries if e.key in _USED}
    return {name: n for name, n in parsed.items() if n is not None and 0 <= n < 2**62}


def _cores(amount: Decimal | None) -> float | None:
    return None if amount is None else float(amount)


def _bytes(amount: Decimal | None) -> int | None:
    return None if amount is None or amount >= 2**62 else math.ceil(amount)


def parse_quantity(text: str) -> Decimal | None:
    """Read a Kubernetes quantity, such as 500m, 8Gi or 1e9."""
    return _QUANTITIES.parse(text)
