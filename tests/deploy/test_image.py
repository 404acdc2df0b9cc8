"""The Dockerfile's steps, in a folder for each stage. The running Python stands in for the base."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from confluent_kafka import Producer

from tests.deploy.chart import CHART, ROOT
from tests.deploy.containers import IMAGE, Container, dockerfile_stages
from tests.support.commands import COMMAND
from tests.support.rows import lake_rows
from tests.testbed.process import Process, wait_until


def copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(source, target, symlinks=True, ignore=ignored, copy_function=shutil.copy)
    else:
        shutil.copy(source, target)


def build(folder):
    """Return the image's root. What would change this machine is left out: apt-get, useradd."""
    context, work, root = folder / "context", folder / "work", folder / "root"
    allowed = re.findall(r"(?m)^!(.+)", (ROOT / ".dockerignore").read_text())
    for name in allowed:
        copy(ROOT / name, context / name)
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "VIRTUAL"))}
    environment["PATH"] = f"{Path(sys.executable).parent}:{os.defpath}"
    environment["PIP_QUIET"] = "1"
    first, last = dockerfile_stages()
    for keyword, rest in first:
        if keyword == "COPY":
            *sources, target = rest.split()
            for source in sources:
                copy(context / source, work / (source if target == "./" else target))
        elif keyword == "ARG":
            environment.update([rest.split("=")])
        elif keyword == "RUN" and not rest.startswith("apt-get"):
            script = rest.replace(" /opt/", f" {root}/opt/")
            subprocess.run(script, shell=True, check=True, cwd=work, env=environment)
    for *option, source, target in (rest.split() for keyword, rest in last if keyword == "COPY"):
        if option:  # a virtual environment works only where it was made
            assert source == target
            assert (root / source[1:]).exists()
        else:
            copy(context / source, root / target[1:])
    shutil.rmtree(work)
    return root


@pytest.mark.timeout(600)
def test_the_install_is_pinned_and_serves_until_sigterm(tmp_path, kafka, lake):
    root = build(tmp_path)
    pins = (ROOT / "constraints.txt").read_text()
    packages = {
        re.sub("[_.]", "-", name.lower()): version
        for path in root.glob("opt/*/lib/*/site-packages/*.dist-info")
        for name, version in [path.stem.split("-")]
    }
    unpinned = {name for name, v in packages.items() if f"\n{name}=={v}" not in pins}
    assert unpinned == {"stream-svc"}
    assert {"celery", "redis", "pyarrow", "pyiceberg"} <= packages.keys()
    assert not {"pytest", "confluent-kafka"} & packages.keys()
    assert sum(path.lstat().st_size for path in root.rglob("*")) < 400e6

    topic, files = kafka.create_topic(), set(root.rglob("*"))
    kafka_producer = Producer(kafka.config)
    kafka_producer.produce(topic, b'{"time": 1790000000, "job_id": 1, "event": "failed"}')
    kafka_producer.flush()
    settings = {"BROKERS": kafka.address, "TOPIC": topic, "LAKE": str(lake), "REORDER_WINDOW": "0"}
    variables = {f"STREAM_SVC_{name}": value for name, value in settings.items()}
    container = Container(tmp_path, json.loads(IMAGE["CMD"]), variables, {}, root)
    check = json.loads(IMAGE["HEALTHCHECK"].partition("CMD")[2])
    assert not container.passes(check)
    with container:
        container.wait_for(lambda: container.metric("jobs_finished_total") == 1, "the event")
        assert container.passes(check)
        assert not container.passes([*check[:-1], "/absent"])
        container.stop(grace_seconds=30)
    assert len(lake_rows(lake, "jobs")) == 1  # by the last flush
    assert set(root.rglob("*")) == files


def test_the_chart_runs_as_the_image_s_user():
    user, group = IMAGE["USER"].split(":")
    assert int(user) > 0
    assert f"useradd --uid {user} " in IMAGE["RUN"]
    assert f"runAsUser: {user}\n  runAsGroup: {group}\n" in (CHART / "values.yaml").read_text()


def test_as_process_1_a_command_with_no_handler_of_its_own_ends_at_sigterm(lake, tmp_path):
    isolated = ["unshare", "--user", "--map-root-user", "--pid", "--kill-child"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("it needs unshare, and user namespaces")
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    command = [*isolated, *COMMAND, "ingest", "-", "--lake", lake, "--config", pipe]
    with Process(command, tmp_path / "log") as outer, pipe.open("w"):  # it waits for its config
        pid = outer.child.pid
        inner = int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
        # Python would not see a signal that came just before its blocking read.
        status = Path(f"/proc/{inner}/status")
        wait_until(lambda: "(sleeping)" in status.read_text(), "it to read", timeout=20)
        os.kill(inner, signal.SIGTERM)
        wait_until(lambda: outer.child.poll() is not None, "it to end", timeout=20)
        assert outer.child.returncode == 128 + signal.SIGTERM
