"""Child processes, free ports and waiting on conditions."""

import socket
import subprocess
import time
import urllib.error
import urllib.request

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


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
