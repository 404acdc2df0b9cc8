import gzip
import hashlib
import io
import json

import cramjam
import pytest

from stream_svc.adapters.chunks import joined
from stream_svc.errors import ServiceError
from stream_svc.files.reading import read_files, translator_for
from stream_svc.settings.base import FileSettings
from tests.support.events import SCHEMA, as_json, container, event, json_lines, simulated
from tests.support.rows import SOURCE, plain_rows

EVENTS = [*simulated(40), event("held", name='}{ ] \\" [', labels={"a": "{"})]
LINES = json_lines(EVENTS)
A, B = as_json(event("running", job_id="a")), as_json(event("running", job_id="b"))


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "input").write_bytes(content)
        translator = translator_for(FileSettings(), {})
        return joined(read_files([str(tmp_path / "input")], translator, 0, lambda _: None))[:2]

    return read


def as_given(events):
    return [
        {k: v for k, v in row.items() if v not in ({}, [])} for row in plain_rows(events, SOURCE)
    ]


FORMS = {
    "lines": LINES,
    "no last newline": LINES[:-1],
    "mark, CRLF, blank lines": b"\xef\xbb\xbf\r\n" + LINES.replace(b"\n", b"\r\n \r\n"),
    "CR only": LINES.replace(b"\n", b"\r"),
    "lines with commas": LINES.replace(b"\n", b",\n"),
    "array on one line": as_json(EVENTS),
    "array of lines": b"[\n" + b",\n".join(map(as_json, EVENTS)) + b"\n]\n",
    "indented array": json.dumps(EVENTS, indent=2).encode(),
    "unindented array": json.dumps(EVENTS, indent=0).encode(),
    "two arrays": as_json(EVENTS[:9]) + b"\n" + as_json(EVENTS[9:]),
    "indented objects": "\n".join(json.dumps(one, indent="\t") for one in EVENTS).encode(),
    "objects with no separator": LINES.replace(b"\n", b""),
    "UTF-16": LINES.decode().encode("utf-16"),
    "gzip in two members": gzip.compress(LINES[:999]) + gzip.compress(LINES[999:]),
    "zstd in two frames": b"".join(cramjam.zstd.compress(p) for p in (LINES[:999], LINES[999:])),
    "gzipped Avro": gzip.compress(container(EVENTS)),
    **{
        f"Avro, {codec}": container(EVENTS, codec=codec, sync_interval=500)
        for codec in ("null", "deflate", "snappy", "zstandard", "bzip2", "xz")
    },
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_every_form_of_file_gives_the_same_events(read, content):
    events, rejects = read(content)
    assert as_given(events) == EVENTS
    assert not len(rejects)


@pytest.mark.parametrize("content", [b"", b"\n \n", b"[]", b"[\n]\n", container([])])
def test_an_empty_file_has_no_records(read, content):
    assert [len(batch) for batch in read(content)] == [0, 0]


@pytest.mark.parametrize(
    "bad",
    [
        *(as_json(event("held", labels={"a": "b"}, hosts=["h"]))[:-cut] for cut in range(1, 45, 2)),
        *(b"null", b"[]", b"[1, 2]", b"not, json", b"}", b"]", b'"', b"{", b"[", b"\xff\x00"),
    ],
)
def test_a_bad_line_is_one_reject_with_its_line_number(read, bad):
    events, rejects = read(b"\n".join([A, b"", bad, B]))
    assert events["source_offset"].to_pylist() == [1, 4]
    assert [(r["source_offset"], r["payload"]) for r in plain_rows(rejects)] == [(3, bad.strip())]


def test_bad_lines_in_a_row_are_a_reject_each(read):
    bad = [A[:20], b"null", A[:30], b'"text"', A[:25], b"  oops", b"{"]
    assert read(b"\n".join([A, *bad, B]))[1]["payload"].to_pylist() == [b.strip() for b in bad]


def test_bad_elements_of_an_array_spare_the_others(read):
    events, rejects = read(b'[%s, 5, "a,]", null, [1], {"time": oops}, %s, {"cut' % (A, B))
    assert events["job_id"].to_pylist() == ["a", "b"]
    expected = [b"5", b'"a,]"', b"null", b"[1]", b'{"time": oops}', b'{"cut']
    assert rejects["payload"].to_pylist() == expected


def test_an_array_that_starts_with_a_bad_element_keeps_the_others(read):
    events, rejects = read(b"[null, %s, %s]" % (A, B))
    assert (len(events), rejects["payload"].to_pylist()) == (2, [b"null"])


@pytest.mark.parametrize("compress", [gzip.compress, lambda d: bytes(cramjam.zstd.compress(d))])
def test_a_compressed_file_that_is_cut_off_keeps_its_start_and_says_so(read, compress):
    many = simulated(5000)
    events, rejects = read(compress(json_lines(many))[:-5000])
    assert len(events) > 3000
    assert as_given(events) == many[: len(events)]
    assert "cut off or damaged" in rejects["reason"][-1].as_py()


def test_a_damaged_avro_block_spares_the_other_blocks(read):
    sync = b"0123456789abcdef"
    blocks = container(EVENTS, codec="deflate", sync_interval=1, sync_marker=sync).split(sync)
    blocks[3] = blocks[3][:10] + b"\xff" * 20
    events, rejects = read(sync.join(blocks)[:-30])
    assert as_given(events) == EVENTS[:2] + EVENTS[3:-1]
    assert rejects["source_offset"].to_pylist() == [3, len(EVENTS)]


def test_a_bad_avro_record_spares_the_rest_of_its_block(read):
    records = [event("held", name="@@@"), event("boom"), event("held")]
    events, rejects = read(container(records, sync_marker=bytes(16)).replace(b"@@@", b"\xff@@"))
    assert (len(events), len(rejects)) == (1, 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"a|b\n1|2\n", "unknown format.*events"), (container([])[:50], "header is cut off")],
)
def test_a_file_that_cannot_be_read_at_all_is_named(read, content, message):
    with pytest.raises(ServiceError, match=f"input: .*{message}"):
        read(content)


@pytest.mark.parametrize("indent", [None, 2])
def test_text_around_an_array_spares_it(read, indent):
    events, rejects = read(b"```json\n%s\n```\n" % json.dumps(EVENTS, indent=indent).encode())
    assert (as_given(events), len(rejects)) == (EVENTS, 2)


@pytest.mark.parametrize("separator", [b", ", b",", b""])
@pytest.mark.parametrize(
    "bad",
    [A.replace(b'"a"', b'"a"b"'), A.replace(b'"a"', b'"a'), A[:-1], A[:-5], A[:-1] + b', "h": [}'],
    ids=["stray quote", "missing quote", "missing brace", "cut in a string", "open bracket"],
)
def test_a_malformed_element_of_a_one_line_array_spares_the_others(read, bad, separator):
    good = as_json(event("held", name='}, {"x' * 900, extra=[{"a": 1}, {"a": 2}]))
    events, rejects = read(b"[" + separator.join([good, bad, good, B, bad, B]) + b"]")
    assert events["job_id"].to_pylist() == ["1", "1", "b", "b"]
    assert rejects["payload"].to_pylist() == [bad, bad]


def test_a_time_out_of_range_under_another_schema_spares_the_rest_of_its_block(read):
    newer = SCHEMA | {"fields": [*SCHEMA["fields"], {"name": "x", "type": "int", "default": 1}]}
    records = [event("held"), event("held") | {"time": 2**62}, event("released")]
    events, rejects = read(container(records, newer))
    assert events["event"].to_pylist() == ["held", "released"]
    assert ["outside the years" in reason for reason in rejects["reason"].to_pylist()] == [True]


@pytest.mark.parametrize("form", ["lines", "UTF-16", "gzip in two members", "Avro, deflate"])
def test_the_report_has_the_checksum_of_each_files_own_bytes(form, tmp_path, monkeypatch):
    content, path = FORMS[form], tmp_path / "input"
    path.write_bytes(content)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    translator = translator_for(FileSettings(), {})
    list(read_files([str(path), "-"], translator, 0, lambda _: None))
    expected = ("events", hashlib.sha256(content).hexdigest(), len(content))
    assert translator.report.files == {str(path): expected, "stdin": expected}
