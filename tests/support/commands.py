"""The product as users run it: a process."""

import re
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.testbed.forked import Forked
from tests.testbed.process import Process, free_port, http_get

COMMAND = [sys.executable, "-m", "stream_svc"]


def cli(*arguments, stdin=b"", status=0, **options):
    """Run a command to its end, check its exit status, and return what it printed.

    With any of subprocess's options it is started afresh, and not forked.
    """
    if options:
        command = [*COMMAND, *map(str, arguments)]
        done = subprocess.run(command, input=stdin, capture_output=True, timeout=150, **options)
        exit_status, output = done.returncode, (done.stdout + done.stderr).decode()
    else:
        with tempfile.TemporaryDirectory() as scratch:
            given, printed = Path(scratch, "in"), Path(scratch, "out")
            given.write_bytes(stdin)
            child = Forked(arguments, printed, given)
            try:
                exit_status, output = child.wait(150), printed.read_text()
            finally:
                child.kill()
    assert exit_status == status, output
    assert "Traceback" not in output, output
    return output


def run_until_idle(kafka, topic, lake, *flags, status=0):
    where = ["--brokers", kafka.address, "--topic", topic, "--lake", lake, "--http", "127.0.0.1:0"]
    return cli("run", *where, "--exit-when-idle", "0.2s", *flags, status=status)


def series(text, name, /, **labels):
    """The matching samples of an exposition."""
    lines = re.findall(rf"^{name}[{{ ].*\n", text, re.MULTILINE)  # parsing all of it is slow
    return [
        sample
        for family in text_string_to_metric_families("".join(lines))
        for sample in family.samples
        if labels.items() <= sample.labels.items()
    ]


def values(text, name, /, **labels):
    return [sample.value for sample in series(text, name, **labels)]


def metric(text, name, /, **labels):
    """The sum of the matching samples of one of the service's metrics; None if there are none."""
    found = values(text, f"stream_svc_{name}", **labels)
    return sum(found) if found else None


class Command(Process):
    """A `command` that starts with COMMAND, in the background."""

    def launch(self):
        if self.environment is not None or self.command[: len(COMMAND)] != COMMAND:
            return super().launch()
        return Forked(self.command[len(COMMAND) :], self.log_path)


class Service(Command):
    """`stream-svc run` in the background, with short windows unless the flags say otherwise."""

    def __init__(self, kafka, topic, lake, folder, *flags):
        self.address = f"127.0.0.1:{free_port()}"
        where = ["--brokers", kafka.address, "--topic", topic, "--lake", lake]
        quick = ["--flush-interval", "0.5s", "--reorder-window", "0.5s"]
        command = [*COMMAND, "run", *where, "--http", self.address, *quick, *flags]
        super().__init__(command, folder / f"service-{uuid.uuid4().hex[:6]}.log")

    def get(self, path):
        return http_get(f"http://{self.address}{path}")

    def is_ready(self):
        return self.get("/readyz")[0] == 200

    def metric(self, name, /, **labels):
        return metric(self.get("/metrics")[1], name, **labels)

    def wait_for_metric(self, name, value, /, **labels):
        self.wait_for(lambda: self.metric(name, **labels) == value, f"{name}{labels} = {value}")

    def wait_for_problem(self, pattern):
        def has_it():
            status, text = self.get("/readyz")
            return status == 503 and re.search(pattern, text)

        self.wait_for(has_it, f"/readyz to say {pattern}")

    def terminate(self):
        self.child.terminate()
        assert self.child.wait(60) == 0, self.log
        assert "Traceback" not in self.log, self.log
