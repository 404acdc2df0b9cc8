"""Stopping on request."""

import asyncio
import signal


def stop_on_signals() -> asyncio.Event:
    """The first SIGTERM or Ctrl-C sets the event. A second ends the process, which is safe."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()

    def on_signal() -> None:
        stop.set()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, on_signal)
    return stop
