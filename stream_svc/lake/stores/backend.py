"""The requests that a place to keep a lake must answer."""

from collections.abc import Sequence
from typing import Protocol


class Backend(Protocol):
    """Whole objects by key, one request a call.

    Any call may raise UnavailableError, after which it may or may not have had its effect, now
    or later. What a write answers proves nothing: only a read shows what is stored.
    """

    async def get(self, key: str) -> bytes | None:
        """None only if the store said that there is no such object."""

    async def get_part(self, key: str, start: int, length: int) -> bytes | None:
        """None as for `get`."""

    async def size(self, key: str) -> int | None:
        """None as for `get`."""

    async def put_if_absent(self, key: str, data: bytes) -> bool:
        """Atomic. False if the store says that the key exists."""

    async def copy(self, source: str, target: str) -> None:
        """Repeating it is harmless. A missing source is a failure like any other."""

    async def delete(self, keys: Sequence[str]) -> None:
        """Missing keys are no error."""

    async def children(self, folder: str) -> list[str]:
        """The names directly in the folder, sorted. A folder's ends with /. The top is ""."""

    async def page(self, folder: str, after: str = "") -> tuple[list[str], bool]:
        """The first keys after this one, as many as come at once, and whether that is all."""

    async def list(self, folder: str) -> list[str]:
        """Every key below the folder, sorted."""
