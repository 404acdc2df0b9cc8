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
_PER_CPU_FLAG = 2**31 * MIB


_Value = TypeVar("_Value")


class LimitError(ValueError):
    """A value past a stated limit. It costs its record, whereas an odd one costs only its field."""


class PartlyReadError(ValueError):
    """A list with an odd item. `rest` is what the others give."""

    def __init__(self, complaint: str, rest: object) -> None:
        super().__init__(complaint)
        self.rest = rest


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


def whole_number(text: str) -> int | None:
    """pandas adds `.0` to the numbers of a column that has gaps."""
    digits = text.removesuffix(".0")
    return int(digits) if digits.isdecimal() and len(digits) <= 10 else None


def seconds(text: str) -> float | None:
    """`[days-][hours:]minutes:seconds`, or plain seconds."""
    if (duration := parse_duration(text, _DURATION)) is not None:
        return duration
    if text.lower() in _NO_LIMIT:
        return None
    if (plain := whole_number(text)) is not None:
        return plain if plain < NO_VALUE else None
    raise ValueError("is not a duration, such as 1-02:03:04")


def limit_seconds(text: str) -> float | None:
    """A plain number is minutes."""
    limit = seconds(text)
    return limit * 60 if limit and ":" not in text else limit or None


def count(text: str) -> float | None:
    """Of CPUs or nodes. 0 stands for none allocated yet, and a pending job may ask for `2-4`."""
    least, _, most = text.partition("-")
    found = _amount(least if least and most else text, 1)
    if found and found >= 2**31:
        if found >= NO_VALUE:
            return None
        raise LimitError("is too large")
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
    items = [item.partition("=") for item in text.lower().split(",") if item]
    amounts = {name: amount for name, _, amount in items}
    odd = [name for name, has_amount, _ in items if not has_amount]

    def read(name: str, parse: Callable[[str], float | None] = count) -> float | None:
        try:
            return parse(amounts.get(name, ""))
        except LimitError:
            raise
        except ValueError:
            odd.append(name)
            return None

    by_model = [read(name) or 0 for name in amounts if name.startswith("gres/gpu:")]
    found = Resources(
        read("cpu"),
        read("mem", lambda size: size_bytes(size, MIB)),
        read("gres/gpu") or sum(by_model) or None,
        read("node"),
        read("billing", _billing),
    )
    if odd:
        raise PartlyReadError("is not a list of resources, such as cpu=4,mem=8G", found)
    return found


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
    found = _TRES_MODEL.findall(text)
    return _gpu_type((model, _AMOUNTS.parse(number) or 0) for model, number in found)


def _gres_models(text: str) -> list[tuple[str, int]]:
    found = _GRES_GPU.findall(re.sub(r"\([^()]*\)", "", text))
    return [(model, int(number)) for model, number in found]


def _gpu_type(models: Iterable[tuple[str, float]]) -> tuple[str | None, float]:
    named = [(model, number) for model, number in models if model and number]
    return gpu_type_of(model for model, _ in named), sum(number for _, number in named)


def _billing(text: str) -> float | None:
    units = _amount(text, 1)
    return None if units is None or units >= NO_VALUE else units


def exit_status(text: str) -> tuple[float | None, ...]:
    """The code and the signal."""
    if text.lower() in NOTHING:
        return None, None
    if match := re.fullmatch(r"(\d{1,9})(?::(\d{1,3}))?", text):
        return int(match[1]), int(match[2] or 0)
    raise ValueError("is not an exit code and a signal, such as 1:0")


def _amount(text: str, plain_unit: int) -> float | None:
    amount = _AMOUNTS.parse(text, plain_unit)
    if amount is not None or text.lower() in NOTHING:
        return amount
    raise ValueError("is not an amount, such as 4 or 2.50G")
