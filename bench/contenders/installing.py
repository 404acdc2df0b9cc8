"""Installs Quix Streams and builds the Flink job under .testbed/, again if an input changes."""

import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from tests.testbed import install

HERE = Path(__file__).parent
QUIX_REQUIREMENTS = HERE / "quix-requirements.txt"
FLINK_PROJECT = HERE / "flink"
EVENT_SCHEMA = HERE.parents[1] / "schemas" / "job_event.avsc"


def _built(name: str, inputs: list[Path], build: Callable[[Path], None]) -> Path:
    folder = install.HOME / name
    stamp = folder / "inputs.sha256"
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()
    if not stamp.exists() or stamp.read_text() != digest:
        print(f"Installing {folder}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        build(folder)
        stamp.write_text(digest)
    return folder


@install.once
def quix_python() -> str:
    """Apart from the service's environment, which has a newer confluent-kafka than Quix allows."""

    def build(folder: Path) -> None:
        install.run(sys.executable, "-m", "venv", folder)
        install.run(folder / "bin" / "python", "-m", "pip", "install", "-r", QUIX_REQUIREMENTS)

    return str(_built("quix-rival", [QUIX_REQUIREMENTS], build) / "bin" / "python")


@install.once
def flink_classpath() -> str:
    def build(folder: Path) -> None:
        shutil.copytree(FLINK_PROJECT, folder)
        maven = shutil.which("mvn") or install.from_conda_forge("maven", "mvn", "Maven")
        environment = os.environ | {"JAVA_HOME": str(Path(install.java()).resolve().parents[1])}
        goals = ["compile", "dependency:copy-dependencies"]
        install.run(maven, "-B", "-q", *goals, cwd=folder, env=environment)
        shutil.copy(EVENT_SCHEMA, folder / "target" / "classes")

    inputs = [FLINK_PROJECT / "pom.xml", EVENT_SCHEMA, *sorted(FLINK_PROJECT.rglob("*.java"))]
    target = _built("flink-rival", inputs, build) / "target"
    return f"{target / 'classes'}{os.pathsep}{target / 'dependency'}/*"
