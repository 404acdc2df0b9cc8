"""Slurm's files as they really come, and damaged."""

import csv
import io
import json
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from stream_svc.adapters.kit.local_time import AMBIGUOUS
from stream_svc.adapters.slurm.adapter import Slurm
from stream_svc.adapters.slurm.record_buffer import SEVERAL_CLUSTERS
from stream_svc.adapters.slurm.sacct import FORMAT, NO_CLUSTER
from stream_svc.errors import ServiceError
from tests.support.scheduler_files import CAPTURES, Feed, assert_survives_damage
from tests.support.slurm import SECOND, message, run, sacct

SACCT = (CAPTURES / "slurm" / "sacct.psv").read_bytes()
JOBCOMP = (CAPTURES / "slurm" / "jobcomp.txt").read_bytes()
KAFKA = (CAPTURES / "slurm-kafka-24.11" / "jobcomp_kafka.jsonl").read_bytes()
JSON = (CAPTURES / "slurm" / "sacct.json").read_bytes()
HEADER, _, BODY = SACCT.partition(b"\n")
PROMPT = b"Jobs of December\n[ada@login ~]$ sacct -P -o JobID,User,State,Start\n\n"


def reshaped(reshape):
    return b"".join(b"|".join(reshape(line.split(b"|"))) + b"\n" for line in SACCT.splitlines())


def as_csv(quoting):
    text = io.StringIO()
    csv.writer(text, quoting=quoting).writerows(x.split("|") for x in SACCT.decode().splitlines())
    return text.getvalue().encode()


FORMS = {
    "prompts": PROMPT + SACCT + b"[ada@login ~]$ \n",
    "a title row": b"Jobs" + b"|" * 29 + b"\n" + SACCT,
    "bare CR": SACCT.replace(b"\n", b"\r"),
    "reversed": reshaped(reversed),
    "parsable": reshaped(lambda fields: [*fields, b""]),
    "padded": reshaped(lambda fields: [b" %s " % field for field in fields]),
    "lower case": HEADER.lower() + b"\n" + BODY,
    "two exports": SACCT + reshaped(reversed),
    "commas": SACCT.replace(b"|", b","),
    "tabs": SACCT.replace(b"|", b"\t"),
    "long delimiter": SACCT.replace(b"|", b"^|^"),
    "spreadsheet": as_csv(csv.QUOTE_MINIMAL),
    "all quoted": as_csv(csv.QUOTE_ALL),
    "spaced times": SACCT.replace(b"25T0", b"25 0"),
}


@pytest.fixture(scope="module")
def plain():
    return Feed().call(SACCT).events


def unordered(events):
    return sorted(events, key=lambda event: (event["job_id"], event["time"], event["event"]))


@pytest.mark.parametrize("form", FORMS)
def test_sacct_in_any_form(form, plain):
    feed = Feed().call(FORMS[form])
    assert (feed.problems, unordered(feed.events)) == ([], unordered(plain))


@pytest.mark.parametrize("data", [SACCT, JOBCOMP, KAFKA, JSON], ids=range(4))
def test_a_mark_a_prompt_crlf_blank_lines_and_latin_1(data):
    saved = b"\xef\xbb\xbf" + (PROMPT + data).replace(b"\n", b"\r\n\r\n").replace(
        b"carol", b"car\xf6l"
    )
    feed = Feed().call(saved)
    assert (feed.problems, feed.events) == (
        [],
        Feed().call(data.replace(b"carol", "caröl".encode())).events,
    )


def test_lines_are_counted_across_the_blocks_of_a_large_file():
    rows = [run(number) for number in range(1, 4001)]
    rows[3500]["End"] = "soon"
    feed = Feed().call(sacct(*rows).replace(b"\n", b"\r\n"))
    assert [line for line, _ in feed.problems] == [3502]
    assert len(feed.events) == 3 * 3999
    assert {event["name"] for event in feed.events} == {"work"}


def test_no_header(plain):
    assert Feed(columns=tuple(HEADER.decode().split("|"))).call(BODY).events == plain
    with pytest.raises(ServiceError, match="--columns"):
        Feed().call(BODY)


@pytest.mark.parametrize(
    "name", ["a|b", "|COMPLETED|0:0|", 'say "x', "a JobState=FAILED Cluster=x", "é"]
)
def test_a_name_stays_text(name):
    for data in (SACCT, JOBCOMP):
        feed = Feed().call(data.replace(b"failed_42", name.encode()))
        [job] = [e for e in feed.events if (e["job_id"], e["event"]) == ("10", "failed")]
        assert (job["name"], job["cluster"], job["exit_code"], job["cpu"]) == (
            name,
            "example",
            42,
            4,
        )


def test_a_command_line_may_span_lines_and_is_never_kept():
    rows = [run(1, SubmitLine="--wrap a\nsecret\nb"), run(2, End="x", SubmitLine="secret"), run(3)]
    data = sacct(*rows, columns=FORMAT.replace("State", "SubmitLine,State")) + b"secret|4\n"
    feed = Feed(keep_attributes=("SubmitLine", "Partition")).call(data)
    assert [job["labels"]["Partition"] for job in feed.jobs.values()] == ["batch"] * 2
    assert sorted(line for line, _ in feed.problems) == [5, 7]
    assert "secret" not in str([feed.events, feed.rejects])


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"JobIDRaw": "x"}, "JobIDRaw 'x' is not a job id"),
        ({"State": "DONE"}, "State 'DONE' is not a job state"),
        ({"Start": "2026-02-30T00:00:00"}, "Start '2026-02-30T00:00:00' is not a time"),
        ({"End": "2200-01-01T00:00:00"}, "is not between 1970 and 2100"),
        ({"End": "Unknown"}, "is unknown, though the job ended"),
        ({"end": 5}, "is before the start"),
        ({"JobID": "2_[0-100000]"}, "more than the limit of 100,000 elements"),
        ({"JobID": "2_[1-" + "9" * 5000 + "]"}, "more than the limit of 100,000 elements"),
        ({"NodeList": "n[1-999999][1-999999]"}, "more than the limit of 100,000 hosts"),
        ({"JobName": "x" * 70_000}, "is longer than the limit"),
        ({"JobName": "x" * 9_000_000}, "is longer than the limit"),
        ({"Partition": "a\nb"}, "do not fit the 24 columns"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_row_is_refused_whole_and_alone(fields, reason):
    feed = Feed().call(sacct(run(1), run(2, **fields), run(3)))
    assert feed.problems[0][0] == 3
    assert reason in feed.problems[0][1]
    assert {event["job_id"] for event in feed.events} == {"1", "3"}


def test_damaged_records_spare_their_neighbours_and_keep_no_script():
    for data, cut in ((JOBCOMP, b" WorkDir"), (KAFKA, b'"parent_accounts"')):
        first, second, *rest = data.splitlines(keepends=True)
        feed = Feed().call(b"".join([first, second[: second.index(cut)], b"\n", *rest]))
        assert [line for line, _ in feed.problems] == [2]
        assert len(feed.jobs) >= 15
        assert "export PATH" not in str(feed.rejects)
    feed = Feed().call(JSON.replace(b'"failed_42"', b"oops")[:-2000])
    assert (len(feed.rejects), len(feed.jobs)) == (2, 14)


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (sacct(run(), columns="JobID,State,Submit,Start"), "no column End. Export with: .* sacct "),
        (sacct(run(), columns="User,State,Submit,Start,End"), "no column JobID"),
        (b"JobID   JobName  State\n------- ------- ------\n1  work  COMPLETED\n", "--parsable2"),
    ],
)
def test_a_missing_column_is_named_with_the_command(data, complaint):
    with pytest.raises(ServiceError, match=complaint):
        Feed().call(data)


def test_no_jobs_is_no_error():
    empty = json.dumps(json.loads(JSON) | {"jobs": []}).encode()
    feed = Feed().call(HEADER + b"\n", empty)
    assert (feed.events, feed.rejects) == ([], [])


def test_other_files_are_not_taken():
    others = [path for path in CAPTURES.glob("*/*") if not path.parent.name.startswith("slurm")]
    heads = [path.read_bytes()[:65536] for path in others if path.is_file()]
    ours = (
        b'{"time": 1790000000, "job_id": "1", "event": "running", "name": "a|RUNNING|1|1790000000"}'
    )
    assert {Slurm.detect(head) for head in [*heads, ours, b"a,b\n1,2\n", b""]} == {None}


_TRACE = "task_id hash native_id name status exit submit duration realtime %cpu peak_rss"
_TIMES = "2026-03-02T08:00:00 2026-03-02T08:10:00 2026-03-02T09:10:00"


@pytest.mark.parametrize("delimiter", "\t,;")
@pytest.mark.parametrize(
    "lines",
    [
        [_TRACE, "1 4a/77c0de 5512 align COMPLETED 0 2026-03-02_08:00:00.120 5m 4m 98% 1GB"],
        ["task status queued began done", f"1 COMPLETED {_TIMES}"],
        ["task status exit queued began done", f"1 COMPLETED 0:0 {_TIMES}"],
        ["user account state start end note", "ann lab FAILED 1790000000 1790000060 none"],
        ["jobid user tool version input output", "7 ann bwa 2 a.fq a.bam"],
        [f"1 COMPLETED {_TIMES}"],
    ],
    ids=["Nextflow", "states", "exit codes", "no id", "only an id", "no header"],
)
def test_another_programs_table_is_not_taken(lines, delimiter):
    table = "\n".join(lines).replace(" ", delimiter).replace("_08", " 08")
    assert Slurm.detect(table.encode()) is None


@pytest.mark.parametrize(
    ("clocks", "elapsed", "in_utc", "guesses"),
    [
        (("01:50", "02:40", "02:10"), "00:30:00", ("23:50", "00:40", "01:10"), 0),
        (("01:50", "02:10", "03:10"), "01:00:00", ("23:50", "01:10", "02:10"), 0),
        (("01:50", "02:10", "03:10"), "02:00:00", ("23:50", "00:10", "02:10"), 0),
        (("01:50", "01:55", "02:05"), "01:10:00", ("23:50", "23:55", "01:05"), 0),
        (("02:50", "02:10", "02:20"), "00:10:00", ("00:50", "01:10", "01:20"), 0),
        (("02:05", "02:10", "02:20"), "00:10:00", ("00:05", "00:10", "00:20"), 1),
    ],
)
def test_an_hour_that_occurs_twice(clocks, elapsed, in_utc, guesses):
    submit, start, end = (f"2026-10-25T{clock}:00" for clock in clocks)
    row = run(Submit=submit, Eligible=submit, Start=start, End=end, Elapsed=elapsed)
    feed = Feed(zone=ZoneInfo("Europe/Berlin")).call(sacct(row))
    times = [datetime.fromtimestamp(event["time"] // SECOND, UTC) for event in feed.events]
    assert tuple(f"{time:%H:%M}" for time in times) == in_utc
    assert feed.remarks.warnings[AMBIGUOUS] == guesses


def test_only_times_with_no_zone_of_their_own_follow_the_zone():
    tokyo = ZoneInfo("Asia/Tokyo")
    for data, hours in ((message(), 0), (sacct(run()), 0), (JOBCOMP, 9)):
        utc = Feed().call(data)
        shift = utc.events[0]["time"] - Feed(zone=tokyo).call(data).events[0]["time"]
        assert (shift, utc.remarks.assumed_utc) == (hours * 3600 * SECOND, bool(hours))


def _first_of(name, list_name):
    document = json.loads((CAPTURES / name).read_bytes())
    return json.dumps(document | {list_name: document[list_name][:3]}).encode()


@pytest.mark.parametrize(
    ("format", "data"),
    [
        ("slurm-sacct", SACCT[:2500]),
        ("slurm-sacct", FORMS["commas"][:2500]),
        (
            "slurm-sacct",
            _first_of("slurm-kafka/sacct.json", "jobs")
            + _first_of("slurm-kafka/sinfo.json", "sinfo")
            + _first_of("slurm/squeue.json", "jobs"),
        ),
        ("slurm-jobcomp", JOBCOMP[:2000]),
        ("slurm-jobcomp", KAFKA[:4000]),
    ],
    ids=range(5),
)
def test_fuzzing(format, data):
    words = [
        b"|",
        b"\n",
        b",",
        b"9" * 30,
        b"-",
        b"[",
        b"]",
        b'"',
        b"{",
        b"null",
        b"1e999",
        b"\\ud800",
        b".",
        b"_",
        b"=",
        "²٣".encode(),
    ]
    assert_survives_damage(format, data, words, rounds=40)


@pytest.mark.parametrize("columns", ["JobName,SubmitLine", "SubmitLine,JobName", "JobName,Comment"])
def test_a_delimiter_in_a_command_does_not_move_it_into_the_name(columns):
    command = "sbatch --wrap 'echo secret | login secret | cat'"
    row = run(SubmitLine=command, Comment=command)
    feed = Feed().call(sacct(row, columns=f"JobID,State,Submit,Start,End,{columns}"))
    assert feed.jobs["1"]["name"] == "work"
    assert "secret" not in str(feed.events)


def test_a_delimiter_in_a_name_is_not_taken_for_one_in_the_submit_line():
    row = run(JobName="a|b", SubmitLine="/usr/bin/sbatch --wrap 'x | y'")
    feed = Feed().call(sacct(row, columns="JobID,State,Submit,Start,End,JobName,User,SubmitLine"))
    assert (feed.jobs["1"]["name"], feed.jobs["1"]["owner"]) == ("a|b", "alice")


def test_a_name_keeps_its_quotes():
    assert Feed().call(sacct(run(JobName='"work"'))).jobs["1"]["name"] == '"work"'


def test_an_export_that_names_no_cluster_is_warned_of():
    export = sacct(run(), columns="JobIDRaw,State,Submit,Start,End,AllocTRES")
    assert list(Feed().call(export).remarks.warnings) == [NO_CLUSTER]
    assert not Feed(cluster="hpc").call(export).remarks.warnings


@pytest.mark.parametrize("content", [b"Some words\nand more\n", b'{"job_id": 1}\n'])
def test_a_file_with_nothing_of_sacct_s_is_a_reject(content):
    assert [line for line, _ in Feed("slurm-sacct").call(content).problems] == [1]


@pytest.mark.parametrize("log", [JOBCOMP, KAFKA], ids=["text", "JSON"])
def test_a_log_that_was_truncated_under_its_writer_keeps_its_first_record(log):
    feed = Feed().call(bytes(500) + log)
    assert not feed.rejects
    assert feed.jobs == Feed().call(log).jobs


def test_one_name_for_several_clusters_is_warned_of():
    here, there = sacct(run()), sacct(run(Cluster="other"))
    assert list(Feed(cluster="hpc").call(here, there).remarks.warnings) == [SEVERAL_CLUSTERS]
    assert not Feed(cluster="hpc").call(here, here).remarks.warnings
    assert not Feed().call(here, there).remarks.warnings


@pytest.mark.parametrize("delimiter", [b"|", b"\t", b"^|^"])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_the_quick_way_reads_a_table_as_the_slow_way_does(delimiter, line_end, monkeypatch):
    lines = SACCT.replace(b"|", delimiter).splitlines()
    oddities = [(b"COMPLETED", b"DONE"), (b"batch", b"b\xe4tch"), (b"batch", b"ba\rtch")]
    for old, new in oddities:
        at = [at for at, line in enumerate(lines) if old in line][-3]
        lines[at] = lines[at].replace(old, new)
    data = line_end.join(lines) + line_end
    slow = Feed().call(data)
    monkeypatch.setattr("stream_svc.adapters.slurm.sacct._FIRST_READ_BYTES", 1)
    monkeypatch.setattr("stream_svc.adapters.slurm.sacct._READ_BYTES", 1500)
    quick = Feed().call(data)
    assert slow.rejects
    assert (quick.events, quick.rejects) == (slow.events, slow.rejects)


def test_a_title_ends_somewhere(monkeypatch):
    monkeypatch.setattr("stream_svc.adapters.slurm.jobcomp._MOST_TITLE_LINES", 2)
    feed = Feed("slurm-jobcomp").call(b"a title\n" * 4)
    assert [line for line, _ in feed.problems] == [3, 4]
