"""Progress bars on stderr, only if that is a terminal."""

import sys
from collections.abc import Callable
from typing import Self

from rich.console import Console
from rich.progress import Progress

from stream_svc.files.opening import size_of


class Display:
    def __init__(self) -> None:
        hidden = not sys.stderr.isatty()
        self._bars = None if hidden else Progress(console=Console(stderr=True), transient=True)

    def __enter__(self) -> Self:
        if self._bars:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._bars:
            self._bars.stop()

    def reading(self, paths: list[str]) -> Callable[[int], None]:
        """Check that the files exist, and return what to call with each count of bytes read."""
        sizes = [size_of(path) for path in paths]
        return self.bar("Reading", None if None in sizes else sum(filter(None, sizes)))

    def applying(self, events: int) -> Callable[[int], None]:
        """Return what to call with each count of events done."""
        return self.bar("Writing", events)

    def bar(self, title: str, total: int | None) -> Callable[[int], None]:
        """Return what to call with each amount done."""
        if not (bars := self._bars):
            return lambda _: None
        bar = bars.add_task(title, total=total)
        return lambda amount: bars.advance(bar, amount)
