"""Slurm's ways of writing one value. Each parser gives None for unknown, or raises ValueError."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple, TypeVar

from stream_svc.adapters.kit.units import MIB, Amounts, parse_duration, powers
from stream_svc.model.event import gpu_type_of

NOTHING = frozenset(("", "unknown", "none", "n/a", "(null)", "null", "invalid"))
NO_VALUE = 2**32 - 2
"""Slurm's mark of an unset number. The next one means infinite."""

_NO_LIMIT = NOTHING | {"unlimited", "infinite", "partition_limit", "not_set"}
_DURATION = re.compile(r"(?:(\d{1,6})-)?(?:(\d{1,9}):)?(\d{1,9}):(\d\d?(?:\.\d+)?)")
_AMOUNTS = Amounts(float, powers(1024, "KMGTP") | powers(1024, "kmgtp"))
_GRES_GPU = re.compile(r"(?:^|,)(?:gres[:/])?gpu(?::([^:,=]+))??[:=](\d{1,9})(?=,|$)")
_TRES_MODEL = re.compile(r"(?:^|,)gres/gpu:([^,=]+)=([^,]*)", re.IGNORECASE)
_TASKS = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?")
_PER_CPU_FLAG = 2**31 * MIB


_Value = TypeVar("_Value")


def cached(parse: Callable[[str], _Value]) -> Callable[[str], _Value]:
    """For values that recur from block to block. Only short ones are kept."""
    lookup = lru_cache(maxsize=2**15)(parse)
    return lambda text: lookup(text) if len(text) < 200 else parse(text)


class Resources(NamedTuple):
    cpu: float | None = None
    memory_bytes: float | None = None
    gpu: float | None = None
    nodes: float | None = None
    billing: float | None = None


def seconds(text: str) -> float | None:
    """`[days-][hours:]minutes:seconds`, or plain seconds."""
    if (duration := parse_duration(text, _DURATION)) is not None:
        return duration
    if text.lower() in _NO_LIMIT:
        return None
    if text.isdecimal() and len(text) <= 10:
        return int(text) if int(text) < NO_VALUE else None
    raise ValueError("is not a duration, such as 1-02:03:04")


def limit_seconds(text: str) -> float | None:
    """A plain number is minutes."""
    limit = seconds(text)
    return limit * 60 if limit and text.isdecimal() else limit or None


def count(text: str) -> float | None:
    """Of CPUs or nodes. 0 stands for none allocated yet, and a pending job may ask for `2-4`."""
    least, _, most = text.partition("-")
    found = _amount(least if least and most else text, 1)
    if found and found >= 2**31:
        if found >= NO_VALUE:
            return None
        raise ValueError("is too large")
    return found or None


def size_bytes(text: str, plain_unit: int = 1) -> float | None:
    size = None if text.endswith("?") else _amount(text, plain_unit)  # as old releases mark unset
    return round(size) if size and size < 2**62 else None


def requested_memory(text: str) -> tuple[float | None, ...]:
    """In bytes: for the job, for each CPU and for each node. One of them at most is known."""
    size = size_bytes(text.rstrip("cn?"), MIB)
    if size and text.endswith("n") and size > _PER_CPU_FLAG:  # some releases leak this flag
        return None, size - _PER_CPU_FLAG, None
    scope = {"c": 1, "n": 2}.get(text[-1:], 0)
    return tuple(size if place == scope else None for place in range(3))


@cached
def resources(text: str) -> Resources:
    """Trackable resources, such as `cpu=4,mem=62.50G,gres/gpu:a100=2,gres/gpu=2`."""
    if text.lower() in NOTHING:
        return Resources()
    try:
        amounts = dict(item.split("=") for item in text.lower().split(",") if item)
        by_model = [count(n) or 0 for name, n in amounts.items() if name.startswith("gres/gpu:")]
        return Resources(
            count(amounts.get("cpu", "")),
            size_bytes(amounts.get("mem", ""), MIB),
            count(amounts.get("gres/gpu", "")) or sum(by_model) or None,
            count(amounts.get("node", "")),
            _billing(amounts.get("billing", "")),
        )
    except ValueError:
        raise ValueError("is not a list of resources, such as cpu=4,mem=8G") from None


def gres_gpus(text: str) -> float | None:
    """Generic resources, such as `gpu:a100:4(S:0-1),gpu:t4:2`."""
    models = _gres_models(text)
    return sum(number for _, number in models) if models else None


def gres_gpu_type(text: str) -> tuple[str | None, float]:
    """The GPUs' models, and how many GPUs have one."""
    return _gpu_type(_gres_models(text))


@cached
def tres_gpu_type(text: str) -> tuple[str | None, float]:
    """The same for trackable resources."""
    return _gpu_type((model, count(number) or 0) for model, number in _TRES_MODEL.findall(text))


def _gres_models(text: str) -> list[tuple[str, int]]:
    found = _GRES_GPU.findall(re.sub(r"\([^()]*\)", "", text))
    return [(model, int(number)) for model, number in found]


def _gpu_type(models: Iterable[tuple[str, float]]) -> tuple[str | None, float]:
    named = [(model, number) for model, number in models if model and number]
    return gpu_type_of(model for model, _ in named), sum(number for _, number in named)


def _billing(text: str) -> float | None:
    """A job whose weight cannot be read is still worth its hours, so it is not refused."""
    units = _AMOUNTS.parse(text)
    return None if units is None or units >= NO_VALUE else units


def exit_status(text: str) -> tuple[float | None, ...]:
    """The code and the signal."""
    if text.lower() in NOTHING:
        return None, None
    if match := re.fullmatch(r"(\d{1,9})(?::(\d{1,3}))?", text):
        return int(match[1]), int(match[2] or 0)
    raise ValueError("is not an exit code and a signal, such as 1:0")


def array_size(tasks: str) -> int:
    """How many jobs a pending array's record, such as `1-9:2,12%4`, stands for."""
    ranges = _TASKS.findall(tasks.partition("%")[0])
    return sum(len(range(int(a), int(b or a) + 1, int(step or 1))) for a, b, step in ranges) or 1


def _amount(text: str, plain_unit: int) -> float | None:
    amount = _AMOUNTS.parse(text, plain_unit)
    if amount is not None or text.lower() in NOTHING:
        return amount
    raise ValueError("is not an amount, such as 4 or 2.50G")
