"""Logs on stderr, as text or JSON."""

import logging
import sys
import time
from contextlib import suppress
from typing import Any

import structlog

log = structlog.get_logger()


class _Stderr:
    """A full disk or a closed pipe costs the line, and not the service."""

    def _write(self, line: str) -> None:
        with suppress(OSError):
            sys.stderr.write(line + "\n")
            sys.stderr.flush()

    debug = info = warning = error = critical = _write


def configure_logs(level: str, style: str) -> None:
    renderer: Any = structlog.processors.JSONRenderer()
    if style == "text":
        renderer = structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty(), pad_event_to=0, sort_keys=False, repr_native_str=False
        )
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="%Y-%m-%dT%H:%M:%SZ", utc=True),
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Stderr(),
    )
    # aiokafka logs each retry. The service reports an outage itself, at a bearable rate.
    logging.getLogger("aiokafka").setLevel(logging.INFO if level == "debug" else logging.CRITICAL)
    logging.getLogger("aiohttp").setLevel(logging.CRITICAL)
    logging.basicConfig(stream=sys.stderr)


class ThrottledWarning:
    """Logs at most once in a period, with the number of occurrences since it last did."""

    def __init__(self, message: str, period_seconds: float = 30) -> None:
        self._message, self._period = message, period_seconds
        self._next_at = 0.0
        self._count = 0

    def __call__(self, count: int = 1, **details: object) -> None:
        self._count += count
        if (now := time.monotonic()) >= self._next_at:
            log.warning(self._message, count=self._count, **details)
            self._next_at, self._count = now + self._period, 0
