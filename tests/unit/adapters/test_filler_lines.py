"""Blank and comment lines cost no Python each: a megabyte of gzip can hold a billion."""

import random
import sys
from contextlib import contextmanager
from io import BufferedReader, BytesIO

import pytest

from stream_svc.adapters.kit import text
from stream_svc.adapters.kit.base import Options, Piece
from stream_svc.adapters.slurm import jobcomp
from stream_svc.adapters.translator import Translator
from stream_svc.codecs.json_split import split_json
from tests.support.events import event, json_lines
from tests.support.scheduler_files import CAPTURES, Feed

LINES = 200_000
BLANKS = [b"\n", b"\r\n", b" \t \n"]
COMMENTS = [b"#\n", b"# written at 12:00, by a script that says far too much about itself\r\n\n"]
TACC = b"$tacc_stats 1.0.5\n$hostname h\n!mem MemUsed,U=KB\n\n1700000000 7\nmem 0 5\n"


def captured(name):
    return (CAPTURES / name).read_bytes()


# The content, a bad record, and whether the format has comments.
FORMATS = {
    "events": (json_lines([event("submitted"), event("running", 1)]), b"{bad}\n", False),
    "celery": (captured("celery/events.jsonl"), b"{bad}\n", False),
    "slurm-sacct": (captured("slurm/sacct.psv"), b"1|2\n", True),
    "slurm-jobcomp": (captured("slurm/jobcomp.txt"), b"JobId=1\n", False),
    "gridengine": (captured("gridengine/accounting"), b"a:b:c\n", True),
    "htcondor-log": (captured("htcondor/job_events.log"), b"000 (9.0.0) 01/01 cut\n", True),
    "htcondor-ads": (captured("htcondor/condor_history.long"), b"A = 1\nbad\n", True),
    "tacc-stats": (TACC, b"1 2 3 4 5\n", True),
}


@contextmanager
def counting_lines_of_python():
    counted = [0]

    def trace(*_):
        counted[0] += 1
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        yield counted
    finally:
        sys.settrace(earlier)


def read(format, data):
    with counting_lines_of_python() as counted:
        feed = Feed(format).call(data)
    return feed, counted[0]


@pytest.mark.parametrize(
    ("format", "filler"),
    [(name, one) for name, (*_, has) in FORMATS.items() for one in BLANKS + COMMENTS * has],
)
def test_filler_changes_only_line_numbers_and_costs_little(format, filler):
    content, bad, _ = FORMATS[format]
    few, usual_work = read(format, content + filler * 5 + bad)
    many, work = read(format, content + filler * (5 + LINES) + bad)
    assert many.events == few.events != []
    line, reason = max(few.problems)
    assert max(many.problems) == (line + LINES * filler.count(b"\n"), reason)
    assert len(many.problems) == len(few.problems)
    assert work - usual_work < LINES // 2


@pytest.mark.parametrize("format", FORMATS)
def test_a_growing_file_is_cut_as_cheaply(format):
    adapter, content = Translator(Options(), None, {}).adapter(format), FORMATS[format][0]
    with counting_lines_of_python() as counted:
        adapter.whole_records(format, content + b"\n" * LINES)
    assert counted[0] < LINES // 10


def test_a_row_that_starts_like_a_comment_is_kept():
    header = b"JobName|JobID|State|Submit|Start|End\n"
    row = b"#x|%d|COMPLETED|1700000000|1700000001|1700000002\n"
    data = header + b"# note\n" * 500 + b"".join(row % n for n in range(1, 301))
    assert len(Feed("slurm-sacct").call(data).jobs) == 300


@pytest.mark.parametrize("seed", range(5))
def test_a_stream_gives_what_its_lines_give_one_by_one(seed, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_BYTES", 50)
    kinds = [*BLANKS * 9, text.BOM + b"\n", b"{\n", b'  "a": 1,\n', b"}\n", b"{}\r\n", b"# x\n"]
    lines = random.Random(seed).choices(kinds, k=3000)

    def stream():
        return BufferedReader(BytesIO(b"".join(lines)), 64)

    assert list(split_json(stream())) == list(split_json(lines))
    filled = [(n, x.rstrip(b"\r\n")) for n, x in enumerate(lines, 1) if x.strip(text.BOM).strip()]
    assert list(text.numbered_lines(Piece("", "", stream(), 0))) == filled


def test_detecting_a_format_takes_no_quadratic_time():
    """No Python runs in a pattern, so this counts the blank lines that its match spans."""
    assert jobcomp.IS_TEXT.search("\n" * 1000 + "JobId=1 UserId=").start() == 1000
