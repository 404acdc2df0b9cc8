"""The manual's commands, run by a shell as a reader would, with only paths and ports changed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

from tests.support.commands import cli, metric
from tests.support.events import consume
from tests.testbed.process import Process, free_port

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "docs" / "examples" / "sacct.psv"


@pytest.fixture(autouse=True)
def in_a_clone(tmp_path, monkeypatch):
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def script_with(words, page):
    [script] = [block for block in blocks(page, "sh") if words in block]
    return script


def shell(script):
    """What it printed, on both outputs."""
    done = subprocess.run(
        ["sh", "-ec", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8"
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def replay(page):
    """Run each `$` line and compare its output, in which a line of `...` stands for any lines."""
    _, *steps = re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.MULTILINE)
    assert steps
    for step in steps:
        command, _, shown = step.partition("\n")
        printed = shell(command)
        pattern = r"(?:.*\n)*".join(map(re.escape, re.split(r"(?m)^\.\.\.\n", shown)))
        assert re.fullmatch(pattern, printed), f"{command}\n{printed}"


def rows(sql):
    return duckdb.connect().sql(sql).fetchall()


def write_the_worked_job():
    shell(script_with("cat >", "docs/reference/lifecycle.md"))


def test_mapping_your_own_records():
    replay("docs/guides/map-records.md")


def test_the_tutorial():
    page = "docs/tutorial.md"
    replay(page)
    assert "physics" in Path("report.html").read_text(encoding="utf-8")
    assert "physics" in shell(script_with("YOUR-FILE", page).replace("YOUR-FILE", str(EXAMPLE)))


def test_the_lifecycles_worked_job():
    write_the_worked_job()
    replay("docs/reference/lifecycle.md")


def test_the_readmes_import_and_the_guides_that_use_a_lake():
    shell(script_with("stream-svc ingest", "README.md"))
    [by_outcome] = blocks("docs/reference/tables.md", "sql")
    assert sorted(rows(by_outcome)) == [
        ("failed", 48, None),
        ("requeued", 4, None),
        ("succeeded", 184, 28),
    ]
    shell("".join(blocks("docs/guides/report.md", "sh")))
    shell(script_with("stream-svc compact", "docs/guides/operate.md"))


def test_the_billing_guide():
    replay("docs/guides/billing.md")


def test_the_nightly_import_can_be_repeated():
    sacct = f"sacct() {{ cat {EXAMPLE}; }}\n"
    nightly, rejects = (
        script.replace("/data/lake", "lake")
        for script in blocks("docs/guides/import-nightly.md", "sh")
    )
    assert "runs 7, jobs 7" in shell(sacct + nightly)
    assert "Rows added to lake: none" in shell(sacct + nightly)
    shell(rejects)


class Background(Process):
    def __init__(self, script, name):
        super().__init__(["sh", "-c", f"exec {script}"], Path(f"{name}.log"))

    def is_ready(self):
        return "started" in self.log


def test_running_live(kafka, monkeypatch):
    topic, http = kafka.create_topic(), f"127.0.0.1:{free_port()}"
    monkeypatch.setenv("STREAM_SVC_FLUSH_INTERVAL", "0.2s")
    monkeypatch.setenv("STREAM_SVC_REORDER_WINDOW", "0.2s")
    run, forward, check, with_history = (
        script.replace("localhost:9092", kafka.address)
        .replace("job-events", topic)
        .replace("127.0.0.1:9464", http)
        .strip()
        for script in blocks("docs/guides/run-live.md", "sh")
    )
    write_the_worked_job()
    history = Path("events.jsonl").read_text().replace('"7"', '"6"')
    later_job = history.replace('"6"', '"8"').replace("09-21", "10-02")

    def wait_for_job(job_id):
        service.wait_for(
            lambda: (
                any(Path("lake/jobs").glob("*/*.parquet"))
                and (job_id,) in rows("SELECT job_id FROM 'lake/jobs/*/*.parquet'")
            ),
            f"job {job_id}",
        )

    with Background(f"{run} --http {http}", "run") as service:
        with Background(f"{forward} --http 127.0.0.1:0", "forward"):
            wait_for_job("7")
        assert metric(shell(check), "records_total", result="accepted") == 5

        Path("history.jsonl").write_text(history)
        with Path("events.jsonl").open("a") as feed:
            feed.write(history + later_job)
        ingest, _, forward_since = with_history.partition("\n")
        shell(ingest)
        with Background(f"{forward_since} --http 127.0.0.1:0", "forward"):
            wait_for_job("8")
    assert rows("SELECT job_id FROM 'lake/jobs/*/*.parquet' ORDER BY 1") == [("6",), ("7",), ("8",)]
    cli("verify", "--lake", Path("lake").resolve())


@pytest.mark.parametrize(
    ("program", "events"),
    list(zip(blocks("docs/reference/client.md", "python"), [12, 3], strict=True)),
    ids=["sync", "async"],
)
def test_the_client_examples(kafka, program, events):
    topic = kafka.create_topic()
    assert '"localhost:9092", "job-events"' in program
    program = program.replace("localhost:9092", kafka.address).replace("job-events", topic)
    subprocess.run([sys.executable, "-c", program], check=True)
    assert len(consume(kafka, topic)) == events


def test_slurms_cron_line(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    [line] = blocks("docs/schedulers/slurm.md", "cron")
    assert not re.search(r"(?<!\\)%", line), "cron ends the command there"
    command = line.split(maxsplit=5)[5].replace("\\%", "%").replace("/data/lake", "lake")
    assert "runs 7, jobs 7" in shell(f"sacct() {{ cat {EXAMPLE}; }}\n{command}")


def test_the_example_of_snapshots():
    shell(script_with("cat >", "docs/reference/snapshots.md"))
    replay("docs/reference/snapshots.md")
