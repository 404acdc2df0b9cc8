"""Sends to Carbon, by its pickle or its plaintext protocol."""

import math
import pickle
import re
import socket
import time
from functools import lru_cache

from xxhash import xxh3_64_hexdigest

from stream_svc.metrics.catalog import Output
from stream_svc.metrics.exporters.sink import Push, PushError, escaped, number, packets
from stream_svc.metrics.samples import Sample
from stream_svc.settings.outputs import GraphiteAddress

Point = tuple[str, tuple[int, float]]

_FRAME_POINTS, _FRAME_BYTES, _BYTES_PER_POINT = 500, 2**20 - 64, 48
TIMEOUT_SECONDS, _LONGEST_PUSH_SECONDS = 5, 15
# Carbon makes a file name of a path's segment, and hangs up on a line of more than 16 KiB.
_LONGEST_SEGMENT, _LONGEST_VALUE = 240, 1800
_UNSAFE_IN_A_TAG = re.compile(r"[^A-Za-z0-9_.:@+/-]")
# Carbon drops an empty segment, so a dot is kept only between two others.
_UNSAFE_IN_A_PATH = re.compile(r"[^A-Za-z0-9_.@-]|\A\.|\.\Z|(?<=\.)\.")


class Graphite:
    """Connects for each push, so a restarted Carbon never costs more than the pushes it missed."""

    name: Output = "graphite"
    takes_increments = False

    def __init__(self, address: GraphiteAddress) -> None:
        self._address = address

    def send(self, push: Push) -> None:
        points = [
            (_path(sample), (push.seconds, float(sample.value)))
            for sample in (*push.gauges, *push.totals)
            if math.isfinite(sample.value)
        ]
        unsent, deadline = len(points), time.monotonic() + _LONGEST_PUSH_SECONDS
        encode = _as_text if self._address.plaintext else _as_pickle
        try:
            with socket.create_connection(self._address.address, TIMEOUT_SECONDS) as connection:
                for frame in packets(points, _bytes_of, _FRAME_BYTES, _FRAME_POINTS):
                    if time.monotonic() > deadline:
                        raise TimeoutError("it reads too slowly")
                    connection.sendall(encode(frame))
                    unsent -= len(frame)
        except OSError as error:
            raise PushError(error, unsent) from None


def _path(sample: Sample) -> str:
    """A name with `{label}` in it takes that label's value there, and not as a tag."""
    name, tags = sample.name, dict(sample.tags)
    for label in re.findall(r"\{(\w+)\}", name):
        name = name.replace(f"{{{label}}}", _in_a_path(tags.pop(label)))
    return name + "".join(map(_tag, tags.items()))


def _in_a_path(value: str) -> str:
    # `total` is where the sums are.
    text = "%74otal" if value == "total" else escaped(value, _UNSAFE_IN_A_PATH)
    parts = _within(_LONGEST_VALUE, text).split(".")
    return ".".join(_within(_LONGEST_SEGMENT, part) for part in parts)


def _within(most: int, text: str) -> str:
    """One that is too long ends in a hash of the whole."""
    return text if len(text) <= most else f"{text[: most - 40]}%%{xxh3_64_hexdigest(text.encode())}"


@lru_cache(maxsize=2**16)
def _tag(tag: tuple[str, str]) -> str:
    name, value = tag
    return f";{name}={_within(_LONGEST_VALUE, escaped(value, _UNSAFE_IN_A_TAG))}"


def _bytes_of(point: Point) -> int:
    return len(point[0]) + _BYTES_PER_POINT


def _as_pickle(points: list[Point]) -> bytes:
    body = pickle.dumps(points, protocol=2)
    return len(body).to_bytes(4) + body


def _as_text(points: list[Point]) -> bytes:
    return "".join(f"{path} {number(value)} {at}\n" for path, (at, value) in points).encode()
