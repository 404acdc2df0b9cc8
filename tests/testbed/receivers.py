"""Carbon, statsd_exporter and promtool."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.testbed import install
from tests.testbed.process import Process, free_port, http_get

_STATSD_EXPORTER = "github.com/prometheus/statsd_exporter@v0.28.0"
_CARBON_NEEDS = ("twisted", "cachetools", "six", "urllib3")
_CARBON_CONF = """
[cache]
STORAGE_DIR = {folder}
LOCAL_DATA_DIR = {folder}/whisper
LOG_DIR = {folder}
PID_DIR = {folder}
MAX_CREATES_PER_MINUTE = inf
MAX_UPDATES_PER_SECOND = inf
CARBON_METRIC_INTERVAL = 0
ENABLE_TAGS = False
TAG_HASH_FILENAMES = False
LINE_RECEIVER_INTERFACE = 127.0.0.1
LINE_RECEIVER_PORT = {text}
PICKLE_RECEIVER_INTERFACE = 127.0.0.1
PICKLE_RECEIVER_PORT = {pickle}
CACHE_QUERY_INTERFACE = 127.0.0.1
CACHE_QUERY_PORT = {query}
"""
_READ_WHISPER = """
import json, pathlib, sys, time, whisper
values = {}
for path in pathlib.Path(sys.argv[1]).rglob("*.wsp"):
    try:
        points = whisper.fetch(str(path), time.time() - 590)[1]
    except whisper.CorruptWhisperFile:  # Carbon is still creating it
        continue
    if known := [point for point in points if point is not None]:
        values[str(path.relative_to(sys.argv[1]))[:-4]] = known[-1]
print(json.dumps(values))
"""


@install.once
def carbon():
    """Debian's Carbon and whisper, to be run by this Python without its site-packages."""
    if not shutil.which("apt-get"):
        raise install.NotInstalledError(
            "Carbon is taken from Debian's packages: this needs apt-get"
        )
    program = Path(install.from_debian("graphite-carbon", "carbon-cache"))
    whisper = Path(install.from_debian("python3-whisper", "whisper-fetch"))
    own = install.HOME / "carbon-libraries"
    if not (own / "twisted").exists():
        install.run(sys.executable, "-m", "pip", "install", "--target", own, *_CARBON_NEEDS)
    debian = [path.parents[1] / "lib/python3/dist-packages" for path in (program, whisper)]
    return program, [*debian, own]


@install.once
def statsd_exporter():
    path = install.HOME / "go" / "statsd_exporter"
    if not path.exists():
        go = shutil.which("go") or install.from_conda_forge("go", "go", "Go")
        environment = os.environ | {"GOBIN": str(path.parent), "CGO_ENABLED": "0"}
        # With no optimisation it compiles in half the time.
        install.run(
            go, "install", "-gcflags=all=-N -l -dwarf=false", _STATSD_EXPORTER, env=environment
        )
    return str(path)


def promtool():
    path = shutil.which("promtool") or Path(install.prometheus()).with_name("promtool")
    if not Path(path).exists():
        raise install.NotInstalledError("install promtool, which comes with Prometheus")
    return str(path)


def promtool_complaints(exposition):
    command = [install.installed(promtool), "check", "metrics"]
    done = subprocess.run(command, input=exposition, capture_output=True, text=True)
    return (done.stdout + done.stderr).splitlines()


class Carbon(Process):
    def __init__(self, folder):
        program, libraries = carbon()
        ports = {name: free_port() for name in ("text", "pickle", "query")}
        self.pickle, self.text = (f"127.0.0.1:{ports[name]}" for name in ("pickle", "text"))
        self._whisper = folder / "whisper"
        (folder / "carbon.conf").write_text(_CARBON_CONF.format(folder=folder, **ports))
        (folder / "storage-schemas.conf").write_text("[all]\npattern = .*\nretentions = 1s:10m\n")
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, libraries)),
            "GRAPHITE_ROOT": str(folder),
        }
        command = [
            sys.executable,
            "-S",
            program,
            f"--config={folder}/carbon.conf",
            "--debug",
            "start",
        ]
        super().__init__(command, folder / "carbon.log", environment)

    def is_ready(self):
        return self.log.count("starting on") >= 3

    def stored(self):
        """The last value in each of its files, by the path that it was sent under."""
        command = [sys.executable, "-S", "-c", _READ_WHISPER, self._whisper]
        files = json.loads(
            subprocess.run(command, env=self.environment, capture_output=True, check=True).stdout
        )
        return {
            name.split("/", 3)[3].replace("_DOT_", ".")
            if name.startswith("_tagged/")
            else name.replace("/", "."): value
            for name, value in files.items()
        }


class StatsdExporter(Process):
    def __init__(self, folder):
        self.address, self.web = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
        command = [
            statsd_exporter(),
            f"--statsd.listen-udp={self.address}",
            "--statsd.listen-tcp=",
            f"--web.listen-address={self.web}",
        ]
        super().__init__(command, folder / "statsd_exporter.log")

    def is_ready(self):
        return http_get(f"http://{self.web}/metrics")[0] == 200

    def exposition(self):
        return http_get(f"http://{self.web}/metrics")[1]
