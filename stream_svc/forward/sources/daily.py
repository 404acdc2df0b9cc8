"""Follows a folder that gets a new file each day, named YYYYMMDD, as PBS's accounting does."""

from pathlib import Path
from typing import Any

from stream_svc.forward.sources.source import RawInput
from stream_svc.forward.sources.tail import FileTail

_A_DATE, _NO_DATE = "[0-9]" * 8, "00000000"


def newest_day(folder: Path) -> Path | None:
    return max(folder.glob(_A_DATE), default=None)


class DailyTail(FileTail):
    """The newest file is the live one, and the earlier ones are its rotations."""

    async def open(self, saved: Any) -> None:
        self._folder = self._path
        self._move_to_the_newest()
        await super().open(saved)
        self._position.rotated_as = [_NO_DATE]

    def _read(self) -> list[RawInput]:
        self._move_to_the_newest()
        return super()._read()

    def _move_to_the_newest(self) -> None:
        self._path = newest_day(self._folder) or self._folder / _NO_DATE
