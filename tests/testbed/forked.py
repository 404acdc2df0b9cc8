"""The command as a process that is forked from one that has already imported it.

Its imports take over a second, and the tests start it hundreds of times.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [__name__, "stream_svc.cli.main"]
    + [f"stream_svc.{name}.command" for name in ("service", "ingest", "forward", "maintenance")]
)


def _run(arguments, environment, folder, input_path, output_path):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    os.dup2(os.open(input_path, os.O_RDONLY), 0)
    for descriptor in (1, 2):
        os.dup2(os.open(output_path, os.O_WRONLY | os.O_APPEND), descriptor)
    sys.stdin, sys.argv = os.fdopen(0), ["stream-svc", *arguments]
    from stream_svc.cli.main import main

    main()


class Forked:
    """It has the parts of Popen that tests use."""

    def __init__(self, arguments, output_path, input_path=os.devnull):
        output_path.write_bytes(b"")
        self.args = list(map(str, arguments))
        where = (self.args, dict(os.environ), Path.cwd(), input_path, output_path)
        self._process = _CONTEXT.Process(target=_run, args=where, daemon=True)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)
