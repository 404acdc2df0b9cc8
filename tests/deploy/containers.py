"""Stands in for a container engine: the image's entry point as a process, its paths in a folder."""

import json
import os
import re
import shlex
import subprocess
import sys
import uuid
from multiprocessing import forkserver
from pathlib import Path
from unittest.mock import patch

from tests.deploy.chart import ROOT
from tests.support.commands import metric
from tests.testbed.forked import Forked
from tests.testbed.process import Process, free_port, http_get


def dockerfile_stages():
    """Each stage's instructions, as pairs of the keyword and the rest."""
    text = re.sub(r"(?m)^#.*\n", "", (ROOT / "Dockerfile").read_text()).replace("\\\n", " ")
    stages = []
    for keyword, rest in (line.split(maxsplit=1) for line in text.splitlines() if line):
        if keyword == "FROM":
            stages.append([])
        stages[-1].append((keyword, rest))
    return stages


IMAGE = dict(dockerfile_stages()[-1])
IMAGE_VARIABLES = dict(pair.split("=", 1) for pair in shlex.split(IMAGE["ENV"]))
PORT = IMAGE["EXPOSE"]


def replacing(replacements, text):
    """In one pass, and the longest first."""
    pattern = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    return re.sub(pattern, lambda found: str(replacements[found[0]]), text)


class Container(Process):
    """It gets only the image's variables and the given ones.

    `local` replaces the addresses and paths that it would see. `root` is a built image; without
    one, the checkout's code stands in, forked after its imports.
    """

    def __init__(self, folder, arguments, variables, local, root=None):
        self._root, self.address = root, f"127.0.0.1:{free_port()}"
        self.local = {f"0.0.0.0:{PORT}": self.address} | local
        environment = {
            name: replacing(self.local, value)
            for name, value in (IMAGE_VARIABLES | variables).items()
        }
        if root:
            self.local["/opt/"] = f"{root}/opt/"
            environment["PATH"] = f"{root}{environment['PATH'].replace('$PATH', os.defpath)}"
        else:
            self.local["/opt/stream-svc/healthcheck.py"] = ROOT / "deploy" / "healthcheck.py"
            environment |= {"PATH": str(Path(sys.executable).parent), "PYTHONPATH": str(ROOT)}
        environment |= {"HOME": str(folder), "AWS_EC2_METADATA_DISABLED": "true"}
        command = [*json.loads(IMAGE["ENTRYPOINT"]), *(replacing(self.local, a) for a in arguments)]
        super().__init__(command, folder / f"container-{uuid.uuid4().hex[:6]}.log", environment)

    def launch(self):
        if self._root:
            return super().launch()
        forkserver.ensure_running()  # with the tests' own variables
        with patch.dict(os.environ, self.environment, clear=True):
            return Forked(self.command[1:], self.log_path)

    def metric(self, name, /, **labels):
        return metric(http_get(f"http://{self.address}/metrics")[1], name, **labels)

    def passes(self, check):
        command = [replacing(self.local, word) for word in check]
        return subprocess.run(command, env=self.environment, capture_output=True).returncode == 0

    def stop(self, grace_seconds):
        self.child.terminate()
        assert self.child.wait(grace_seconds) == 0, self.log
        assert "Traceback" not in self.log, self.log
