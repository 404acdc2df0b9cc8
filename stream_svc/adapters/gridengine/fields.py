"""The event fields that a record gives: the requests in its category, and how its run ended."""

import re
from functools import lru_cache
from typing import NamedTuple

from stream_svc.adapters.gridengine.records import Record
from stream_svc.adapters.kit.units import Amounts, parse_duration, powers
from stream_svc.adapters.kit.values import MOST_UNITS
from stream_svc.codecs.lenient import Event
from stream_svc.model.event import MICROS_PER_SECOND

# Values of `failed`, from sge_status(5).
NEVER_STARTED = frozenset({*range(1, 12), *range(26, 30), *range(31, 37), 38})
GOES_ON = frozenset({24, 25, 30})
RERUN = frozenset({24, 25})
_SHEPHERD_LOST = frozenset({18, 19, 21, 22})
_OVER_A_LIMIT = 37

_MEMORY = ("h_vmem", "m_mem_free", "mem_free", "h_rss", "h_data", "s_vmem", "virtual_free")
_HARD_REQUESTS = re.compile(r"(?:^| )-l (\S+)")
_ONE_MODEL = re.compile(r"\w[\w.+-]{0,255}", re.ASCII)  # not a pattern, such as P100|V100
_SCALES = {"": 1} | powers(1000, "kmgt") | powers(1024, "KMGT")
_AMOUNTS = Amounts(
    float, _SCALES | {f"{suffix}B": n for suffix, n in _SCALES.items()}, r"[0-9]{1,15}(?:\.[0-9]*)?"
)
_DURATION = re.compile(r"(?:(\d{0,9})[:\xff](\d{0,9})[:\xff])?(\d{0,12})", re.ASCII)


class _Requests(NamedTuple):
    bytes_per_slot: float | None
    gpus: float | None
    gpu_type: str | None
    seconds: float | None


def carried_fields(record: Record) -> Event:
    requests = _requests(record.category or "")
    memory = (requests.bytes_per_slot or 0) * record.slots
    labels = {
        "failed": str(record.failed),
        "granted_pe": record.granted_pe,
        "project": record.project,
        "department": record.department,
        "group": record.group,
    }
    return {
        "queue": record.queue,
        "job_set": record.array,
        "owner": record.owner,
        "account": record.account,
        "name": record.name,
        "cpu": float(record.slots) or None,
        "memory_bytes": int(memory) if 0 < memory < 2**63 else None,
        "gpu": requests.gpus,
        "gpu_type": requests.gpu_type,
        "time_limit_seconds": requests.seconds,
        "labels": {key: value for key, value in labels.items() if value},
    }


def outcome(record: Record) -> tuple[str, str | None, int | None]:
    """The event, reason and exit code, if this was the job's last run."""
    has_status = record.failed not in NEVER_STARTED and 0 <= record.exit_status < 2**31
    exit_code = record.exit_status if has_status else None
    if not record.failed and not record.exit_status:
        return "succeeded", None, 0
    if record.is_deleted:
        return "cancelled", "cancelled", exit_code or None
    return "failed", _reason(record), exit_code or None


def _reason(record: Record) -> str:
    if record.failed in _SHEPHERD_LOST:
        return "node_failure"
    if record.failed == 24:
        return "preempted"
    was_killed = record.failed not in NEVER_STARTED and record.failed and record.exit_status > 128
    if was_killed or record.failed == _OVER_A_LIMIT:
        requests = _requests(record.category or "")
        ran_for = (record.ended - record.started) / MICROS_PER_SECOND
        if requests.seconds and ran_for >= requests.seconds:
            return "timeout"
        is_limited = "h_vmem=" in (record.category or "") and requests.bytes_per_slot
        if is_limited and record.peak_bytes >= (requests.bytes_per_slot or 0) * record.slots:
            return "oom"
        return "timeout" if record.failed == _OVER_A_LIMIT else "signal"
    return "signal" if record.failed == 17 else "error"


@lru_cache(maxsize=1024)
def _requests(category: str) -> _Requests:
    lists = _HARD_REQUESTS.findall(category.partition("-soft")[0])
    asked = dict(pair.partition("=")[::2] for some in lists for pair in some.split(","))

    def amount(*names: str) -> float | None:
        found = (_AMOUNTS.parse(asked.get(name, "")) for name in names)
        return next((amount for amount in found if amount is not None), None)

    gpus, model = amount("gpu", "gpus", "ngpus"), asked.get("gpu_type", "")
    gpus = gpus if (gpus or 0) <= MOST_UNITS else None
    return _Requests(
        amount(*_MEMORY),
        gpus,
        model if gpus and _ONE_MODEL.fullmatch(model) else None,
        parse_duration(asked.get("h_rt") or asked.get("s_rt", ""), _DURATION) or None,
    )
