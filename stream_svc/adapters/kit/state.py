"""State that an adapter keeps from one call to the next. It is stored, so it must be bounded."""

from itertools import islice
from typing import Any, Self

import msgspec


class SavedState(msgspec.Struct, omit_defaults=True):
    """The base of an adapter's state. Later releases read it: add fields, but never rename one."""

    @classmethod
    def restore(cls, saved: Any) -> Self:
        return msgspec.convert(saved or {}, cls)

    def save(self) -> Any:
        """What `Adapter.save` returns: None while every field has its default."""
        return msgspec.to_builtins(self) or None


def keep_latest(entries: dict[str, Any], limit: int) -> None:
    """Delete the entries that were inserted first, until no more than `limit` are left."""
    if len(entries) > limit:
        for key in list(islice(entries, len(entries) - limit)):
            del entries[key]
