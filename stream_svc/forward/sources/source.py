"""The interface of the forwarder's live sources."""

import io
from abc import ABC, abstractmethod
from typing import Any

from stream_svc.adapters.kit.base import Piece, Translated
from stream_svc.files.opening import HEAD_BYTES
from stream_svc.forward.metrics import SOURCE_FAILURES, SOURCE_GAPS, SOURCE_UP, ForwardRecorder
from stream_svc.logs import ThrottledWarning, log

ROUND_BYTES = 4 * 2**20
"""About as much as one source gives in one round."""
ROUND_MESSAGES = 10_000

RawInput = Piece | Translated
"""Bytes for an adapter, or a reject that the source has made itself."""


class Source(ABC):
    """After `open`, each round calls `read`, `position` and `acknowledge`, in that order."""

    is_volatile = False
    """Whether what it has received is lost if the forwarder stops without reading it."""

    def __init__(self, name: str, recorder: ForwardRecorder) -> None:
        """`name` is for people, and holds no secret."""
        self.name, self._recorder = name, recorder
        self.key = name
        """Its entry in the position."""
        self.is_behind = False
        """Whether the last `read` left something that could be read at once."""
        self.has_ended = False
        self.problem: str | None = None
        self._warn = ThrottledWarning("a source is unavailable; retrying")
        recorder.set(SOURCE_UP, 1, name)
        for counter in (SOURCE_FAILURES, SOURCE_GAPS):  # so that a first rise shows
            recorder.count(counter, name, by=0)

    async def open(self, saved: Any) -> None:  # noqa: B027
        """`saved` is an earlier `position`, or None."""

    @abstractmethod
    async def read(self) -> list[RawInput]:
        """What is new, in a bounded amount, without waiting for more."""

    def position(self) -> Any:
        """Just after what has been read, as values that JSON can hold."""
        return None

    async def acknowledge(self) -> None:  # noqa: B027
        """All that was read is in Kafka."""

    async def stop_receiving(self) -> None:  # noqa: B027
        """Comes before the last `read` of a volatile source."""

    async def close(self) -> None:  # noqa: B027
        pass

    def _failed(self, cause: str) -> None:
        self.problem = f"{self.name}: {cause}"
        self._recorder.set(SOURCE_UP, 0, self.name)
        self._recorder.count(SOURCE_FAILURES, self.name)
        self._warn(source=self.name, cause=cause)

    def _works(self) -> None:
        if self.problem:
            log.info("a source is available again", source=self.name)
        self._recorder.set(SOURCE_UP, 1, self.name)
        self.problem = None


def stream_of(data: bytes) -> io.BufferedReader:
    raw: Any = io.BytesIO(data)
    return io.BufferedReader(raw, min(len(data), HEAD_BYTES) or 1)


def message_piece(format: str, location: str, value: bytes, sent_at: int) -> Piece:
    return Piece(format, location, stream_of(value), sent_at, is_message=True)
