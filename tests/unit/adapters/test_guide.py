"""The example in the guide to adding a scheduler does what the guide says."""

import re
from pathlib import Path

import pytest

from stream_svc.adapters import known
from tests.support.scheduler_files import (
    Feed,
    assert_any_cut_gives_the_same,
    assert_survives_damage,
)

PAGE = (Path(__file__).parents[3] / "docs/contributing/add-a-scheduler.md").read_text("utf-8")
BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL))
LOG = BLOCKS["text"].encode()


@pytest.fixture(autouse=True)
def acme(monkeypatch):
    module = {}
    exec(BLOCKS["python"], module)
    *schedulers, events = known.ADAPTERS
    monkeypatch.setattr(known, "ADAPTERS", (*schedulers, module["Acme"], events))


def test_the_log_is_detected_and_gives_the_rows_that_are_shown():
    table = re.search(r"(?m)^\| `job_id`.*\n(\|.*\n)+", PAGE)[0]
    names, _, *rows = (re.findall(r"\w+", line) for line in table.splitlines())
    feed = Feed().call(LOG)
    jobs = [job for _, job in sorted(feed.jobs.items())]
    assert [[str(job[name]).removesuffix(".0") for name in names] for job in jobs] == rows
    assert not feed.rejects


def test_a_deletion_is_remembered_from_one_call_to_the_next():
    assert_any_cut_gives_the_same("acme", LOG.partition(b"\n")[2], step=20)


def test_a_bad_line_is_one_reject():
    feed = Feed().call(LOG.replace(b"exit=0", b"exit="))
    assert feed.problems == [(8, "the job ended with no exit status")]
    assert_survives_damage("acme", LOG, [b"\n", b"=", b"9" * 400, b" "])
