"""What a sink is given, and the packing and escaping that the protocols share."""

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeVar

from stream_svc.metrics.catalog import Output
from stream_svc.metrics.samples import Readings, Sample

T = TypeVar("T")


class Gauges(NamedTuple):
    by_stream: dict[str, Readings]
    """Parts of sums. Tagged by stream, a partition's new owner overwrites its old one's."""
    whole: Readings
    """Those that only one replica reports."""
    inherited: Mapping[str, Readings] = {}
    """What a stream's gauges were when this process took it on."""
    given_up: Mapping[str, Readings] = {}
    """What they were when this process left it."""


ReadGauges = Callable[[Output, bool], Awaitable[Gauges]]
"""Given the sink's name, and whether this is the last push."""


@dataclass(frozen=True)
class Push:
    """Either `totals` or `increments` is filled, according to the sink's `takes_increments`."""

    seconds: int
    gauges: list[Sample] = field(default_factory=list)
    totals: list[Sample] = field(default_factory=list)
    increments: list[Sample] = field(default_factory=list)
    singles: list[Sample] = field(default_factory=list)
    """Gauges and histogram observations that are sent once, in this order."""


class PushError(Exception):
    def __init__(self, cause: OSError, dropped: int) -> None:
        super().__init__(cause.strerror or str(cause))
        self.dropped = dropped


class Sink(Protocol):
    name: Output
    takes_increments: bool

    def send(self, push: Push) -> None:
        """Blocks, for a bounded time. Raises PushError; the next call starts afresh."""


def packets(
    items: list[T], size_of: Callable[[T], int], most_bytes: int, most_items: int | None = None
) -> Iterator[list[T]]:
    packet: list[T] = []
    size = 0
    for item in items:
        cost = size_of(item)
        if packet and (len(packet) == most_items or size + cost > most_bytes):
            yield packet
            packet, size = [], 0
        packet.append(item)
        size += cost
    if packet:
        yield packet


def escaped(text: str, unsafe: re.Pattern[str]) -> str:
    """Percent-encoding. `unsafe` must match `%`, so that two texts never become one."""
    return unsafe.sub(lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), text)


def number(value: float) -> str:
    """At most 24 characters, and never -0, which StatsD takes for a change."""
    return repr(float(value) + 0.0).removesuffix(".0")
