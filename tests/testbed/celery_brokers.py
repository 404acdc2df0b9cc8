"""Redis and RabbitMQ, on loopback, and a Celery worker."""

import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

from tests.testbed.install import from_conda_forge, once
from tests.testbed.process import Process, free_port

PASSWORD = "dummy-p4ssword"


@once
def redis_server():
    found = shutil.which("redis-server")
    return found or from_conda_forge("redis-server", "redis-server", "Redis")


@once
def rabbitmq_server():
    return from_conda_forge("rabbitmq-server", "rabbitmq-server", "micromamba")


class Redis(Process):
    def __init__(self, folder, certificate=None):
        port = free_port()
        self.url = f"redis{'s' * bool(certificate)}://:{PASSWORD}@127.0.0.1:{port}/0"
        where = ["--bind", "127.0.0.1", "--dir", folder, "--save", ""]
        where += ["--port", 0 if certificate else port]
        if certificate:
            where += ["--tls-port", port, "--tls-auth-clients", "no"]
            where += ["--tls-cert-file", certificate, "--tls-key-file", certificate]
        super().__init__([redis_server(), *where, "--requirepass", PASSWORD], folder / "redis.log")

    def is_ready(self):
        return "Ready to accept connections" in self.log


class RabbitMQ(Process):
    def __init__(self, folder):
        port, programs, mapper_port = free_port(), Path(rabbitmq_server()).parent, str(free_port())
        self.url = f"amqp://tests:{PASSWORD}@127.0.0.1:{port}//"
        (folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{port}\n"
            "distribution.listener.interface = 127.0.0.1\n"
            f"default_user = tests\ndefault_pass = {PASSWORD}\n"
        )
        self._pid_file = folder / "rabbitmq.pid"
        environment = {
            "PATH": f"{programs}:{os.environ['PATH']}",
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "ERL_EPMD_PORT": mapper_port,
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "RABBITMQ_NODENAME": "tests@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_PID_FILE": str(self._pid_file),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1 +sbwt none",
        }
        # Erlang would otherwise leave a port mapper of its own behind.
        self._mapper = Process([programs / "epmd"], folder / "epmd.log", environment)
        super().__init__([rabbitmq_server()], folder / "rabbitmq.log", environment)

    def start(self):
        self._mapper.start()
        return super().start()

    def is_ready(self):
        return "Server startup complete" in self.log

    def kill(self):
        with suppress(FileNotFoundError, ProcessLookupError):
            os.kill(int(self._pid_file.read_text()), signal.SIGKILL)
            self._pid_file.unlink()
        super().kill()
        self._mapper.kill()


class Worker(Process):
    """Runs the tasks of tests.support.celery_tasks, in a zone that is not the forwarder's."""

    def __init__(self, url, folder):
        app = ["-A", "tests.support.celery_tasks", "-b", url]
        quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        worker = ["worker", "-E", "-l", "info", "-P", "solo", "-n", "worker@tests", *quiet]
        environment = os.environ | {
            "TZ": "Asia/Tokyo",
            "PYTHONPATH": str(Path(__file__).parents[2]),
        }
        command = [sys.executable, "-m", "celery", *app, *worker]
        super().__init__(command, folder / "worker.log", environment)

    def is_ready(self):
        return " ready." in self.log
