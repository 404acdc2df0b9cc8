import csv
import io
import json
import os
import signal
import subprocess

import pytest
from rich.cells import cell_len

import stream_svc
from stream_svc.errors import ServiceError, SettingsError
from stream_svc.model.tables import LATER_COLUMNS, TABLES
from stream_svc.query.database import TABLE_NAMES
from stream_svc.query.output import table_lines
from tests.query.lakes import HOSTILE, at, command, files_of, ingest, rows
from tests.support.commands import COMMAND


def printed(lake, sql, *flags):
    return command("query", sql, "--lake", lake, *flags).stdout


def test_every_table_has_its_columns_and_a_date_with_or_without_files(story):
    assert {row["name"] for row in rows(story, "SHOW TABLES")} == set(TABLE_NAMES)
    with stream_svc.open_lake(story) as notebook:
        for name, table in TABLES.items():
            described = rows(story, f"DESCRIBE {name}")
            first = [name for name in table.schema.names if name not in LATER_COLUMNS]
            columns = [*first, "date", *table.schema.names[len(first) :]]
            assert [row["column_name"] for row in described] == columns
            types = [row[1] for row in notebook.sql(f"DESCRIBE {name}").fetchall()]
            assert types == [row["column_type"] for row in described]


def test_open_jobs_has_neither_ended_jobs_nor_tasks(story):
    sql = "SELECT job_id, state, last_event, queued_seconds, current_started_at FROM open_jobs"
    assert sorted(tuple(row.values()) for row in rows(story, sql)) == [
        ("going", "running", "running", 3 * 3600, at(7)),
        ("on-hold", "held", "held", 3600, None),
        ("queued", "queued", "submitted", 0, None),
    ]


def test_json_is_one_valid_array_whatever_the_types(story):
    sql = """SELECT ended_at, date, labels, ['a'] AS list, 'nan'::DOUBLE AS x, 1 / 0 AS x,
        sum(7) OVER () AS huge, 1.5 AS exact, INTERVAL 90 SECOND AS span, 'a\\xFF'::BLOB AS bytes,
        {'k': ['inf'::FLOAT]} AS nested, 'infinity'::DATE IS NULL AS flag
        FROM jobs WHERE job_id = 'across'"""
    assert json.loads(printed(story, sql, "--output", "json"), parse_constant=pytest.fail) == [
        {"ended_at": at(1), "date": "2026-10-01", "labels": {"display_id": "12_3"}, "list": ["a"]}
        | {"x": None, "x_1": None, "huge": 7, "exact": 1.5, "span": 90, "bytes": "a\\xff"}
        | {"nested": {"k": [None]}, "flag": False}
    ]
    assert len(rows(story, "FROM range(120000)")) == 120_000


@pytest.mark.parametrize("output", ["table", "csv", "json"])
def test_any_type_of_duckdb_can_be_printed(output, story):
    assert "int_array" in printed(story, "FROM test_all_types()", "--output", output)


def test_csv_makes_formulas_inert_but_not_numbers(story):
    sql = """SELECT '=1' AS "=h", '+1', '-1', '@a', ' =1', 'a=b', -1, -1.5, NULL, e'a,"b\\nc'"""

    def cells(*flags):
        return list(csv.reader(io.StringIO(printed(story, sql, "--output", "csv", *flags))))

    harmless = ["a=b", "-1", "-1.5", "", 'a,"b\nc']
    assert cells()[1] == ["'=1", "'+1", "'-1", "'@a", "' =1", *harmless]
    assert cells()[0][0] == "'=h"
    assert cells("--raw")[1] == ["=1", "+1", "-1", "@a", " =1", *harmless]


def test_users_text_stays_text(hostile):
    for query in ("FROM events", "FROM rejects", "usage", "waiting"):
        for output in ("table", "csv", "json"):
            text = command("query", query, "--lake", hostile, "--output", output, color=True).output
            assert text.replace("\n", "").isprintable()
    for text in HOSTILE:
        assert [row["account"] for row in rows(hostile, "usage", "--owner", text)] == [text]
    with pytest.raises(ServiceError) as refused:
        printed(hostile, "SELECT error(owner) FROM jobs WHERE owner LIKE '%title%'")
    assert str(refused.value).isprintable()


def test_a_table_lines_up_and_stands_on_end_when_too_wide(story):
    assert printed(story, "SELECT '日本' AS a, 2026 AS year, NULL AS b").splitlines() == [
        "a     year  b",
        "────  ────  ────",
        "日本  2026  NULL",
    ]
    with stream_svc.open_lake(story) as notebook:
        wide = notebook.sql("FROM jobs LIMIT 1").to_arrow_table()
    lines = list(table_lines(wide, in_words=False, width=80))
    assert len(lines) == 1 + wide.num_columns
    assert max(map(cell_len, lines)) <= 80
    assert "first 10,000 rows" in command("query", "FROM range(10001)", "--lake", story).stderr


def test_a_query_cannot_change_the_lake(lake, story):
    ingest(lake, [{"time": at(0), "job_id": 1, "event": "failed"}])
    before, file = files_of(lake), next(lake.glob("jobs/*/*.parquet"))
    copy = f"COPY (SELECT 1) TO '{file}' (USE_TMP_FILE false)"
    for sql in (
        copy,
        f"EXPLAIN ANALYZE {copy}",
        f"WITH a AS ({copy}) SELECT count(*) FROM jobs",
        f"SELECT 1; {copy}",
        "DELETE FROM jobs",
        "SET enable_external_access = true",
        f"ATTACH '{lake}/new.db'",
    ):
        with pytest.raises(ServiceError):
            printed(lake, sql)
    assert files_of(lake) == before


def test_no_connection_may_fetch_an_extension(story):
    sql = "SELECT DISTINCT value FROM duckdb_settings() WHERE name LIKE 'auto%known_extensions'"
    assert rows(story, sql) == [{"value": "false"}]
    with stream_svc.open_lake(story) as notebook:
        assert notebook.sql(sql).fetchall() == [("false",)]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT * FROM job", "no table job; did you mean jobs"),
        ("SELECT ownr FROM jobs", "owner"),
        ("SELECT owner::INT FROM jobs", "Could not convert string"),
        ("SELECT strptime(owner, '%Y') FROM jobs", "Could not parse string"),
        ("SELEC 1", "syntax error"),
        ("jobs", "jobs is a table"),
        ("FROM read_csv('rates.csv')", "only read the lake's tables"),
        ("", "one SQL statement"),
    ],
)
def test_a_wrong_query_is_explained(sql, message, story):
    with pytest.raises(SettingsError, match=message):
        printed(story, sql)


def test_an_empty_lake_says_so_and_a_missing_one_is_not_made(lake):
    with pytest.raises(ServiceError, match="there is no lake at"):
        printed(lake, "usage")
    assert not lake.exists()
    ingest(lake)
    for query in ("SELECT count(*) FROM jobs, open_jobs", "usage", "utilisation", "oldest"):
        assert "has no rows yet" in command("query", query, "--lake", lake).stderr
    for arguments in (["job", "1"], ["report", "--out", lake / "report.html"]):
        with pytest.raises(ServiceError, match="has no rows yet"):
            command(*arguments, "--lake", lake)


def test_the_machines_zone_never_shows_and_a_closed_pipe_is_quiet(story):
    sql = "SELECT ended_at, year(ended_at), hour(ended_at) FROM jobs, range(100000000)"
    child = subprocess.Popen(
        [*COMMAND, "query", f"{sql} WHERE job_id = 'across'", "--lake", story, "--output", "csv"],
        env=os.environ | {"TZ": "Asia/Tokyo", "LC_ALL": "th_TH.UTF-8"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    with child:
        child.stdout.readline()
        assert child.stdout.readline().decode() == f"{at(1)},2026,1\n"
        child.stdout.close()
        assert child.stderr.read() == b""
    assert child.returncode == 0


def test_ctrl_c_ends_a_long_query_and_leaves_nothing_behind(story, tmp_path):
    endless = "SELECT sum(hash(range)) FROM range(1000000000000000)"
    child = subprocess.Popen(
        [*COMMAND, "query", endless, "--lake", story],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        while not list(tmp_path.glob("stream-svc-*")):
            with pytest.raises(subprocess.TimeoutExpired):
                child.wait(0.05)
        with pytest.raises(subprocess.TimeoutExpired):
            child.wait(1)  # time to get into the query
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=60)[1].strip() == b"Aborted!"
    finally:
        child.kill()
    assert not list(tmp_path.iterdir())


def test_raw_csv_keeps_a_carriage_return_inside_its_cell(story):
    sql = "SELECT 'a' || chr(13) || 'b' AS text, 1 AS n"
    printed = command("query", sql, "--lake", story, "--output", "csv", "--raw").stdout_bytes
    assert printed == b'text,n\n"a\rb",1\n'
