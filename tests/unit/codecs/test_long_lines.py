"""Lines longer than the splitter's window, which is made small here."""

import io
import random

import pytest

from stream_svc.codecs import json_split
from tests.support.events import as_json, event, simulated

TRICKY = event("held", name='}, {"x": [', extra=[{"a": 1}, {"a": {"b": 2}}], labels={"k": "},{"})
RECORDS = [as_json(one) for one in [*simulated(60), *[TRICKY] * 20]]


@pytest.fixture
def split(monkeypatch):
    def split(content, window):
        monkeypatch.setattr(json_split, "WINDOW_BYTES", window)
        return list(json_split.split_json(io.BytesIO(content)))

    return split


@pytest.mark.parametrize("separator", [b", ", b"", b"," + b" " * 3000])
def test_the_records_are_the_same_wherever_the_windows_end(split, separator):
    records = random.Random(1).sample(RECORDS, len(RECORDS))
    content = b"\n[" + separator.join(records) + b"]\n" + RECORDS[0]
    for window in range(1500, 1900, 7):
        assert split(content, window) == [*((2, record) for record in records), (3, RECORDS[0])]


def test_a_malformed_or_oversized_record_spares_its_neighbours_at_any_cut(split):
    good, huge = RECORDS[:9], as_json(event("held", name="x " * 5000))
    records = [*good, RECORDS[0][:-1], *good, huge, *good]
    for window in range(1500, 2500, 11):
        found = [record for _, record in split(b"[" + b",".join(records) + b"]", window)]
        assert huge.startswith(found[19])
        assert [*found[:19], huge, *found[20:]] == records


def test_a_record_with_endless_objects_is_one_record_of_a_bounded_size(split):
    endless = as_json(event("held", extra=[{"a": 1}] * 5000))
    found = [record for _, record in split(b"[%s,%s]" % (endless, RECORDS[0]), 2000)]
    assert endless.startswith(found[0])
    assert (2000 <= len(found[0]) < 4000, found[1:]) == (True, RECORDS[:1])
