import os
import re
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

from tests.support.events import consume

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def test_the_readmes_import_and_the_queries(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    [script] = [block for block in blocks("README.md", "sh") if "stream-svc ingest" in block]
    subprocess.run(script, shell=True, check=True)
    [by_owner], [by_outcome] = blocks("README.md", "sql"), blocks("docs/tables.md", "sql")
    assert duckdb.sql(by_owner).fetchall() == [("alice", 8)]
    assert duckdb.sql(by_outcome).fetchall() == [("succeeded", 8, None)]


@pytest.mark.parametrize(
    ("program", "events"),
    list(
        zip(
            blocks("README.md", "python") + blocks("docs/client.md", "python"),
            [2, 12, 3],
            strict=True,
        )
    ),
    ids=["readme", "sync", "async"],
)
def test_the_client_examples(kafka, program, events):
    topic = kafka.create_topic()
    assert '"localhost:9092", "job-events"' in program
    program = program.replace("localhost:9092", kafka.address).replace("job-events", topic)
    subprocess.run([sys.executable, "-c", program], check=True)
    assert len(consume(kafka, topic)) == events
