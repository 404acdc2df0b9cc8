"""Whatever the bytes, only items come out, and they can be stored."""

import os
import random
import re

import pytest

from stream_svc.adapters.kit.base import Options
from stream_svc.adapters.translator import Translator
from stream_svc.codecs.wire import encode_auxiliary
from tests.unit.adapters.htcondor.support import capture, piece

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "60"))
SAMPLES = {
    "job_events.log": "htcondor-log",
    "global_events.json.log": "htcondor-log",
    "condor_history.long": "htcondor-ads",
    "condor_history.json": "htcondor-ads",
    "condor_q.json": "htcondor-ads",
    "condor_status.json": "htcondor-ads",
}
VALUES = [b"-1", b"0", b"7", b"1e999", b"NaN", b"9" * 25, b"9" * 5000, b"4000000000", b"null"]
VALUES += [
    b'""',
    b"[1, {}]",
    b'"/Expr(1/0)/"',
    b'"\\ud800"',
    b"true",
    b"[" * 2000,
    b"\xff\0",
    b"1.5",
]
NUMBER = re.compile(rb"\d+")


def mutated(data, chance):
    start = chance.choice([0, chance.randrange(len(data))])
    data = data[start : start + 9000]
    for _ in range(chance.choice([1, 5, 60])):
        at = chance.randrange(len(data) + 1)
        if chance.random() < 0.8 and (number := NUMBER.search(data, at)):
            data = data[: number.start()] + chance.choice(VALUES) + data[number.end() :]
        else:
            moved = data[chance.randrange(len(data) + 1) :][: chance.choice([0, 9, 400])]
            data = data[:at] + moved + data[at + chance.choice([0, 1, 90]) :]
    return data


@pytest.mark.parametrize("name", SAMPLES)
def test_damaged_files(name):
    chance, saved = random.Random(name), {}
    for _ in range(ROUNDS):
        translator = Translator(Options(), None, saved)
        adapter, items = translator.adapter(SAMPLES[name]), []
        for sample in (name, chance.choice(list(SAMPLES))):
            data = mutated(capture(sample), chance)
            if chance.random() < 0.3:
                data = data.replace(b"2026-12-25 ", b"12/25 ")
            adapter.detect(data)
            assert 0 <= adapter.whole_records(SAMPLES[sample], data) <= len(data)
            items += adapter.read(piece(data, SAMPLES[sample], first_line=chance.choice([1, 9])))
        items += adapter.flush()
        for chunk in translator.chunks(items, 0):
            assert all(encode_auxiliary(other.value) for other in chunk.auxiliary)
        assert "job.sh" not in repr(items)
        saved = translator.save()
