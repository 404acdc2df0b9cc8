"""Child processes, free ports and waiting on conditions."""

import fcntl
import os
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import suppress
from functools import cache
from pathlib import Path

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# Below the ports that the kernel gives to clients, so none is taken before its server starts.
_UNTRIED_PORTS = iter(range(20_000, 32_768))


@cache
def _port_locks():
    """A process locks the byte of each port that it takes, for as long as it lives."""
    path = Path(tempfile.gettempdir()) / f"stream-svc-test-ports-{os.getuid()}"
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


def free_port():
    """One that no other call, in any process, is given while this process lives."""
    for port in _UNTRIED_PORTS:
        with socket.socket() as probe, suppress(OSError):
            fcntl.lockf(_port_locks(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError("no port is free")


def wait_until(condition, what, timeout=60):
    """Return the condition's first true value."""
    deadline, pause = time.monotonic() + timeout, 0.02
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.2, 0.5)
    return value


def http_get(url):
    """The status and the text; status 0 if nothing answers."""
    try:
        with _DIRECT.open(url, timeout=10) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()
    except OSError:
        return 0, ""


class Process:
    """A child whose output goes to a file. It can be stopped and started again."""

    def __init__(self, command, log_path, environment=None):
        self.command, self.log_path, self.environment = command, log_path, environment
        self.child = None

    def launch(self):
        with self.log_path.open("wb") as log:
            return subprocess.Popen(
                list(map(str, self.command)),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=self.environment,
            )

    def start(self):
        self.child = self.launch()
        self.wait_for(self.is_ready, "it to start")
        return self

    def is_ready(self):
        return True

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def wait_for(self, condition, what, timeout=90):
        """Fail at once, with the log, if the process has ended first."""

        def while_alive():
            ended = self.child.poll() is not None
            value = condition()
            if ended and not value:
                raise TimeoutError(
                    f"it exited with {self.child.returncode} while waiting for {what}"
                )
            return value

        try:
            return wait_until(while_alive, what, timeout)
        except TimeoutError as error:
            raise AssertionError(f"{self.command[0]}: {error}\n{self.log[-3000:]}") from None

    def kill(self):
        if self.child:
            self.child.kill()
            self.child.wait()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        self.kill()
