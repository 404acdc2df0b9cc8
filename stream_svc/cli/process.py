"""Ending the process."""

import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn


def exit_on_ctrl_c(tidy_up: Callable[[], None]) -> None:
    """At once, which is safe at any point. asyncio would wait for a read of stdin to return."""

    def interrupted(*_: object) -> None:
        tidy_up()
        os.write(2, b"Interrupted. To finish, run the same command again.\n")
        os._exit(128 + signal.SIGINT)

    signal.signal(signal.SIGINT, interrupted)


def exit_with(status: int) -> NoReturn:
    if "obstore" in sys.modules:
        # Its threads abort the process if one calls into Python while that is shutting down.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)
