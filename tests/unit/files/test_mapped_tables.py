"""A mapping sees each row of a CSV or TSV file by its header."""

import gzip

import pytest

from stream_svc.adapters.chunks import joined
from stream_svc.errors import ServiceError
from stream_svc.files.reading import read_files, translator_for
from stream_svc.forward.sources.splitter import Splitter
from stream_svc.settings.base import FileSettings

MAPPING = """
SELECT value->>'at' AS time, value->>'job id' AS job_id, 'running' AS event,
       value->>'note' AS name, (value->>'cores')::INT AS cpu
"""
HEADER = "at,job id,note,cores\n"
ROWS = '1767225600,a,"x, ""y""\nz",2\n1767225601,é,,\n'
EXPECTED = [("a", 'x, "y"\nz', 2), ("é", None, None)]
FORMS = {
    "plain": (HEADER + ROWS).encode(),
    "tabs": (HEADER + ROWS).replace(",", "\t").replace("x\t", "x,").encode(),
    "semicolons and a hint": ("sep=;\n" + HEADER + ROWS)
    .replace(",", ";")
    .replace("x;", "x,")
    .encode(),
    "UTF-16 and CRLF": (HEADER + ROWS).replace("\n", "\r\n").encode("utf-16"),
    "Latin-1": (HEADER + ROWS).encode("latin-1"),
    "a title and empty rows": f"Jobs,,,\n\n{HEADER},,,\n{ROWS}\n".encode("utf-8-sig"),
    "padding and trailing commas": f" at , job id, note, cores,\n{ROWS[:-1]},,".encode(),
    "two files, gzipped": gzip.compress((HEADER + HEADER + ROWS).encode()),
}


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    (sql := tmp_path_factory.mktemp("mapping") / "m.sql").write_text(MAPPING)
    return FileSettings(mapping=sql)


@pytest.fixture
def read(settings, tmp_path):
    def read(content):
        (path := tmp_path / "input").write_bytes(content)
        return joined(read_files([str(path)], translator_for(settings, {}), 0, lambda _: None))

    return read


def rows_of(chunk):
    return [
        tuple(row.values()) for row in chunk.events.select(["job_id", "name", "cpu"]).to_pylist()
    ]


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_rows(read, content):
    chunk = read(content)
    assert (rows_of(chunk), len(chunk.rejects)) == (EXPECTED, 0)


def test_a_bad_row_takes_no_other_along(read):
    chunk = read(f'{HEADER}1,b,"open,1\n1,c\n1767225600,d,,x\n{ROWS}1,e,,1,1\n'.encode())
    assert rows_of(chunk) == EXPECTED
    rejects = {row["source_offset"]: row for row in chunk.rejects.to_pylist()}
    causes = {2: "never closed", 3: "has 2 cells", 4: "Could not convert", 8: "has 5 cells"}
    assert rejects.keys() == causes.keys()
    assert all(words in rejects[line]["reason"] for line, words in causes.items())
    assert rejects[4]["payload"] == b'{"at":"1767225600","job id":"d","note":null,"cores":"x"}'


@pytest.mark.parametrize(
    ("content", "words"), [(b"a,b,a\n", "two columns"), (b"text\n", "none of")]
)
def test_a_file_with_no_usable_header_is_refused(read, content, words):
    with pytest.raises(ServiceError, match=words):
        read(content)


def test_a_growing_table_keeps_its_header_across_a_restart(settings):
    data, chunks, saved, format, line, start = FORMS["plain"], [], {}, None, 1, 0
    for end in (len(HEADER) + 3, data.index(b"z"), len(data)):
        translator = translator_for(settings, saved)
        splitter = Splitter(translator, format, line)
        pieces, size = splitter.split("log", data[start:end], 0, 0, is_last=False)
        for piece in pieces:
            chunks += translator.chunks(translator.adapter(piece.format).read(piece), 0)
        saved, format, line = saved | translator.save(), splitter.format, splitter.line
        start += size
    assert (rows_of(joined(chunks)), len(joined(chunks).rejects)) == (EXPECTED, 0)
    assert joined(chunks).events["source_offset"].to_pylist() == [2, 4]


def test_a_column_in_another_letter_case_is_not_silently_null(settings, tmp_path):
    (path := tmp_path / "input").write_text(HEADER.replace("cores", "Cores") + ROWS, "utf-8")
    list(read_files([str(path)], translator := translator_for(settings, {}), 0, lambda _: None))
    [warning] = translator.report.remarks.warnings
    assert warning == "the mapping asks for 'cores', but the header has 'Cores'"
