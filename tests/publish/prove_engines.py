"""Long proofs of `publish`, which run only when named: pytest tests/publish/prove_engines.py"""

import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.publish.copies import Delta, Iceberg
from tests.publish.test_command import ingest
from tests.publish.test_levelling import job
from tests.support.commands import COMMAND, cli
from tests.support.events import simulated
from tests.support.rows import in_any_order, lake_rows, plain_rows
from tests.system.test_documented_examples import blocks, shell
from tests.testbed import install
from tests.testbed.process import Process

HERE, GUIDE = Path(__file__).parent, "docs/guides/other-engines.md"
ENGINES = ("pyspark==4.1.3", "polars", "duckdb", "pytz", "pandas")
GLUE = ("moto[glue]", "flask", "flask-cors")
LIBRARIES = ("pyarrow", "deltalake", "pyiceberg[sql-sqlite]")
pytestmark = pytest.mark.timeout(3600)


@install.once
def engines():
    """An environment for them and for an emulator of Glue, with Spark's jars in it."""
    root = install.HOME / "engines"
    if not (root / "jars").exists():
        install.run(sys.executable, "-m", "venv", root)
        install.run(root / "bin" / "pip", "install", *ENGINES, *GLUE, *LIBRARIES)
        goal = ["dependency:copy-dependencies", f"-DoutputDirectory={root / 'jars'}"]
        install.run("mvn", "-B", "-q", "-f", HERE / "pom.xml", *goal)
    return root


def test_each_engine_reads_every_value_with_the_guide_s_lines(tmp_path, monkeypatch):
    root, lake = install.installed(engines), tmp_path / "lake"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    script = "".join(blocks(GUIDE, "sh"))
    ingest(lake, simulated(3000), job("a", owner="ana"), job("b", day=1, owner="ana"))
    shell(script)
    ingest(lake, job("c", day=1), job("d", day=2))
    shell(script)
    cli("erase", "--lake", lake, "--owner", "ana", "--yes")
    shell(script.replace("--lake lake", "--lake lake --keep-snapshots 0s"))

    jars = ",".join(map(str, (root / "jars").iterdir()))
    variables = {
        "PYSPARK_SUBMIT_ARGS": f"--jars {jars} --conf spark.ui.enabled=false pyspark-shell",
        "PYSPARK_PYTHON": str(root / "bin" / "python"),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYICEBERG_CATALOG__LOCAL__URI": f"sqlite:///{tmp_path}/catalog.db",
    }
    done = subprocess.run(
        [root / "bin" / "python", HERE / "engine_reader.py", tmp_path],
        input=json.dumps(blocks(GUIDE, "python")),
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-5000:]
    found, due = json.loads(done.stdout.splitlines()[-1]), in_any_order(lake_rows(lake, "jobs"))
    assert len({(engine, source) for engine, source, *_ in found}) == 9
    for engine, source, path, later in found:
        rows = pq.read_table(path)
        assert all(row["date"] == row["ended_at"].date() for row in rows.to_pylist())
        assert in_any_order(plain_rows(rows, without=["date"])) == due, (engine, source)
        assert 0 < later == sum(str(day) >= "2026-09-22" for day in rows["date"].to_pylist())


@pytest.mark.parametrize("kind", [Delta, Iceberg])
def test_publishers_that_race_and_are_killed_show_only_whole_imports(kind, lake, tmp_path):
    copies, chance = kind(tmp_path), random.Random(1)
    call = ["publish", "--lake", str(lake), *copies.flags]
    environment = os.environ | copies.environment
    ingest(lake, job("first"))
    began = time.monotonic()
    cli(*call, env=environment)
    seconds, states = time.monotonic() - began, [copies.rows("events")]
    for number in range(15):
        ingest(lake, job(f"{number}-a", number % 2), job(f"{number}-b", 2))
        states.append(in_any_order(lake_rows(lake, "events")))
        if number % 5 == 4:
            cli("compact", "--lake", lake, "--older-than", "0s")
        one, other = (Process([*COMMAND, *call], tmp_path / f"{n}.log", environment) for n in "ab")
        with one, other:
            kill_at = time.monotonic() + seconds * chance.uniform(0.3, 1.5)
            while time.monotonic() < kill_at:
                assert copies.rows("events") in states
        assert {one.child.returncode, other.child.returncode} <= {0, -9}, one.log + other.log
        assert copies.rows("events") in states
    cli(*call, "--keep-snapshots", "0s", env=environment)
    assert copies.rows("events") == states[-1]
    files = [path for path in copies.files("part-*.parquet") if "events" in path.parts]
    assert len(files) == len(copies.live_files("events"))
