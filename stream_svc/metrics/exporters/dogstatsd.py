"""Sends to a DogStatsD receiver, over UDP."""

import math
import re
import socket
import time
from functools import lru_cache

from xxhash import xxh3_64_hexdigest

from stream_svc.metrics.catalog import Output
from stream_svc.metrics.exporters.sink import Push, PushError, escaped, number, packets
from stream_svc.metrics.samples import Sample
from stream_svc.settings.types import Address

DATAGRAM_BYTES = 1432
# A receiver's socket buffer holds about a hundred datagrams, and what overflows it is lost unseen.
_SECONDS_PER_DATAGRAM = 0.0005
_UNSAFE = re.compile(r"[%,|#\x00-\x1f\x7f-\x9f\u2028\u2029]|\A\s|\s\Z")
_HASH_CHARACTERS = 18


class DogStatsD:
    name: Output = "dogstatsd"
    takes_increments = True

    def __init__(self, address: Address) -> None:
        self._address = address

    def send(self, push: Push) -> None:
        lines = [
            *(_line(one, "h" if one.metric.kind == "histogram" else "g") for one in push.singles),
            *(_line(one, "c") for one in push.increments if math.isfinite(one.value)),
            *(_line(one, "g") for one in push.gauges if math.isfinite(one.value)),
        ]
        unsent = len(lines)
        try:
            with self._connected() as connection:
                # Each line but the last is followed by a line feed.
                for datagram in packets(lines, lambda line: len(line) + 1, DATAGRAM_BYTES + 1):
                    connection.send(b"\n".join(datagram))
                    time.sleep(_SECONDS_PER_DATAGRAM)
                    # A host with no receiver says so in its answer to the datagram.
                    if code := connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                        raise ConnectionRefusedError(code, "nothing listens there")
                    unsent -= len(datagram)
        except OSError as error:
            raise PushError(error, unsent) from None

    def _connected(self) -> socket.socket:
        """Resolves the name anew, and prefers IPv4, as receivers do by default."""
        found = socket.getaddrinfo(*self._address, type=socket.SOCK_DGRAM)
        family, kind, _, _, address = min(found, key=lambda one: one[0] != socket.AF_INET)
        connection = socket.socket(family, kind)
        try:
            connection.connect(address)
        except OSError:
            connection.close()
            raise
        return connection


def _line(sample: Sample, kind: str) -> bytes:
    start = f"{sample.name}:{number(sample.value)}|{kind}".encode()
    if not sample.tags:
        return start
    tags = b",".join(_tag(name, value, None) for name, value in sample.tags)
    # The room must not depend on the number, or one series would be cut in two ways.
    if len(tags) > (room := DATAGRAM_BYTES - len(sample.name) - 64):
        share = room // len(sample.tags) - 1
        tags = b",".join(_tag(name, value, share) for name, value in sample.tags)
    return start + b"|#" + tags


@lru_cache(maxsize=2**16)
def _tag(name: str, value: str, most_bytes: int | None) -> bytes:
    """One that is too long ends in a hash of the whole."""
    tag = f"{name}:{escaped(value, _UNSAFE)}".encode()
    if most_bytes is None or len(tag) <= most_bytes:
        return tag
    kept = tag[: max(most_bytes - _HASH_CHARACTERS, len(name) + 1)].decode(errors="ignore")
    return f"{kept}%%{xxh3_64_hexdigest(tag)}".encode()
