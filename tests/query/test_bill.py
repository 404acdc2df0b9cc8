"""Bills against figures worked out on paper, and against a plain loop over a real trace."""

import asyncio
import csv
import io
import json
import re
import shutil
from collections import Counter, defaultdict
from datetime import datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from stream_svc.errors import FencedError, HaltError, ServiceError, SettingsError
from stream_svc.query.billing import command as billing
from tests.query.lakes import HOSTILE, at, command, ingest, life, rows, site_file
from tests.query.test_report import PHILLIPS_COLUMNS
from tests.support.commands import cli
from tests.support.scheduler_files import PUBLIC, import_files

DAY = 24
LATER = "2027-01-15"
EUR = 'currency = "EUR"\n[[rate]]\ncpu_hour = 1\n'


def ran(job_id, start, end, account="a", **fields):
    """Hour 0 begins October."""
    return life(job_id, (start, "running"), (end, "succeeded"), account=account, cpu=1, **fields)


class Books:
    def __init__(self, lake, folder):
        self.lake, self.folder = lake, folder
        self.site(EUR)

    def site(self, text, accounts=None):
        self.path = site_file(self.folder, text, accounts)

    def run(self, period, *flags):
        where = "--lake", self.lake, "--site", self.path
        return command("bill", period, *where, "--now", LATER, *flags)

    def rows(self, period, *flags):
        return list(csv.DictReader(io.StringIO(self.run(period, "--output=csv", *flags).stdout)))

    def money(self, period, *flags):
        """By the first column: the cost and the adjustment."""
        found = self.rows(period, *flags)
        for row in found:
            assert Decimal(row["cost"]) + Decimal(row["adjustment"]) == Decimal(row["total"])
        return {next(iter(r.values())): (float(r["cost"]), float(r["adjustment"])) for r in found}

    def close(self, period):
        return self.money(period, "--close", "--force")


@pytest.fixture
def books(lake, tmp_path):
    return Books(lake, tmp_path)


def test_runs_are_split_in_the_sites_zone_and_a_row_is_rounded_once(books):
    thirds = [ran(f"t{n}", -9, -9 + 1 / 6, "tiny") for n in range(6)]
    ingest(books.lake, ran("1", -5, 3), *thirds)
    books.site('timezone = "Europe/Berlin"\n[[rate]]\ncpu_hour = 0.005')
    assert books.run("2026-09", "--output=csv").stdout == (
        "account,wall_hours,node_hours,cpu_hours,gpu_hours,cost,adjustment,total\n"
        "a,3.0,,3.0,,0.02,0.00,0.02\n"
        "tiny,1.0,,1.0,,0.01,0.00,0.01\n"
    )
    assert json.loads(books.run("2026", "--output=json").stdout)[0]["total"] == 0.04
    assert books.run("2026").stdout.splitlines()[-1].split()[-3:] == ["0.05", "0.00", "0.05"]


def test_a_closed_bill_stays_and_a_late_import_is_adjusted_once(books):
    ingest(books.lake, ran("1", -5, 3, owner="ann"))
    books.site(EUR, "account,faculty\na,science\n")
    assert books.close("2026-09") == {"a": (5, 0)}
    views = [("--close",), ("--by", "faculty,owner,size")]
    printed = [books.run("2026-09", *flags).output for flags in views]
    assert "science" in printed[1]

    ingest(books.lake, ran("late", -30, -20, "b"))
    assert books.money("2026-10") == {"a": (3, 0), "b": (0, 10)}
    listed = books.rows("2026-10", "--adjustments")
    assert [(r["month"], r["job_id"], r["cpu_hours"], r["adjustment"]) for r in listed] == [
        ("2026-09", "late", "10.0", "10.000000")
    ]
    assert books.close("2026-10") == {"a": (3, 0), "b": (0, 10)}
    assert books.rows("2026-10", "--adjustments") == listed
    assert books.money("2026-11") == {}

    books.site(EUR.replace("1", "2"), "account,faculty\na,arts\n")
    assert books.money("2026-11", "--by", "faculty", "--account", "a") == {"arts": (0, 8)}
    assert books.money("2026") == {"a": (8, 8), "b": (0, 20)}
    books.site('currency = "USD"\ntimezone = "Asia/Tokyo"')
    assert [books.run("2026-09", *flags).output for flags in views] == printed


def test_fractions_of_a_cent_are_not_lost_between_adjustments(books):
    books.site("[[rate]]\ncpu_hour = 0.004")
    adjustments = []
    for number, month in enumerate(("2026-09", "2026-10", "2026-11")):
        ingest(books.lake, ran(str(number), -9, -8))
        adjustments.append(books.close(month).get("a", (0, 0))[1])
    assert adjustments == [0, 0.01, 0]  # 0.004, 0.008 and 0.012 so far


def test_a_job_that_was_open_at_the_closing_is_adjusted_only_if_it_turns_out_otherwise(books):
    names = ("as-billed", "shorter", "free")
    ingest(books.lake, *(life(name, (-10, "running"), account=name, cpu=1) for name in names))
    books.site('free = ["node_failure"]\n' + EUR)
    assert books.close("2026-09") == dict.fromkeys(names, (10, 0))
    ingest(
        books.lake,
        life("as-billed", (2, "succeeded")),
        life("shorter", (-4, "succeeded")),
        life("free", (2, "failed", {"reason": "node_failure"})),
    )
    assert books.money("2026-10") == {"as-billed": (2, 0), "shorter": (0, -4), "free": (0, -10)}
    assert {row["job_id"] for row in books.rows("2026-10", "--adjustments")} == {"shorter", "free"}


def test_months_and_quarters_can_be_closed_in_any_order_and_nothing_is_billed_twice(books):
    ingest(books.lake, ran("1", -92 * DAY, DAY))
    assert books.close("2026-08") == {"a": (31 * DAY, 0)}
    ingest(books.lake, ran("2", -40 * DAY, -39 * DAY))
    assert ": partly closed" in books.run("2026-Q3").stderr
    assert books.close("2026-Q3") == {"a": (92 * DAY, DAY)}
    assert books.money("2026-09") == {"a": (30 * DAY, DAY)}
    ingest(books.lake, ran("3", -62 * DAY, -60 * DAY))
    assert books.money("2026", "--by", "month") == {
        "2026-07": (31 * DAY, 0),
        "2026-08": (31 * DAY, 0),
        "2026-09": (30 * DAY, DAY),
        "2026-10": (DAY, 2 * DAY),
    }
    assert "Still open before it: 2026-10." in books.run("2026-11").stderr


def daily(cluster="c", days=range(30)):
    hours = (DAY * (day - 30) + 5 for day in days)
    return [e for h in hours for e in ran(f"day {h}", h, h + 1, cluster=cluster)]


def test_an_incomplete_bill_says_why_and_closes_only_by_force(books):
    books.site('timezone = "Europe/Berlin"\n' + EUR)
    ingest(
        books.lake,
        daily(),
        daily("other", range(29)),
        life("bad", (-9, "nonsense")),
        life("lost", (-9, "running"), (-8, "running"), (-7, "failed"), cpu=1),
        life("overdue", (-9, "running"), cpu=1, time_limit_seconds=60),
        life("sizeless", (-9, "running"), (-8, "failed")),
    )
    with pytest.raises(ServiceError, match="give --force"):
        books.run("2026-09", "--close")
    assert not list(books.lake.glob("_meta/bills/*"))
    said = books.run("2026-09", "--close", "--force").stderr
    for flaw in (
        "Days with no event: 1. .*: other on 2026-09-30",
        "[Rr]ejected.*: 1",
        "Lost runs: 1",
        "past their limit: 1.* job overdue",
        "Runs with no cpu: 1",
    ):
        assert re.search(flaw, said)
    ingest(books.lake, life("late", (-9, "running"), (-8, "failed")))
    assert "Adjusted jobs with an unknown size: 1." in books.run("2026-10").stderr


def test_an_undo_and_an_erasure_are_credited_but_not_expiry_or_anonymity(books):
    def correct(*arguments):
        cli(*arguments, "--lake", books.lake, "--yes")

    ingest(
        books.lake,
        ran("old", -20 * DAY, -19 * DAY, "expired"),
        ran("1", -9, -7, "anonymous", owner="ann", name="ann's", labels={"home": "/ann"}),
        ran("2", -9, -6, "erased", owner="bob"),
        life("3", (-21 * DAY, "running"), account="open", cpu=1),
    )
    ingest(books.lake, ran("4", -9, -5, "undone"))
    closed = books.close("2026-09")
    ingest(books.lake, life("3", (-20 * DAY, "succeeded")))
    correct("imports", "undo", 2)
    correct("erase", "--owner", "ann", "--anonymise")
    correct("erase", "--owner", "bob")
    credits = {"erased": (0, -3), "undone": (0, -4), "open": (0, -20 * DAY)}
    assert books.money("2026-10", "--by", "account,owner") == credits
    assert books.close("2026-10") == credits

    keep = "--keep", "runs=10d", "--keep", "events=5d", "--keep", "jobs=10d"
    correct("expire", *keep, "--now", "2026-10-01")
    assert books.rows("2026-11", "--adjustments", "--by", "owner") == []
    assert books.money("2026-09") == closed
    assert "Expired days" in books.run("2026-08").stderr
    said = command("query", "usage", "--lake", books.lake, "--from", "2026-09").stderr
    assert re.search("Runs that ended before 2026-09-.. have expired", said)
    said = command("query", "usage", "--lake", books.lake, "--from", "2026-07", "--to", "2026-07")
    assert re.search("Nothing was found.*\nRuns that ended before", said.stderr)


def test_runs_that_outlive_their_events_are_still_counted(lake):
    ingest(lake, ran("old", -20 * DAY, -19 * DAY), ran("new", -2, -1))
    cli("expire", "--keep", "events=5d", "--now", "2026-10-01", "--lake", lake, "--yes")
    assert rows(lake, "usage")[0]["cpu_hours"] == DAY + 1


def test_a_bill_is_closed_and_adjusted_in_s3(minio, tmp_path):
    books = Books(ingest(minio.new_lake(), ran("1", -5, 3)), tmp_path)
    assert books.close("2026-09") == {"a": (5, 0)}
    ingest(books.lake, ran("late", -30, -20))
    assert books.money("2026-10") == {"a": (3, 10)}


def test_a_complete_bill_closes_but_not_by_a_variable(books, monkeypatch):
    ingest(books.lake, daily())
    monkeypatch.setenv("STREAM_SVC_CLOSE", "true")
    assert books.run("2026-09").stderr == "Bill for 2026-09 (UTC), in EUR: open.\n"
    assert books.money("2026-09", "--close") == {"a": (30, 0)}
    assert ": closed" in books.run("2026-09").stderr
    command("verify", "--lake", books.lake)


def test_of_two_that_close_at_once_one_is_refused(books, monkeypatch):
    ingest(books.lake, ran("1", -5, 3))
    store_bill = billing.store_bill

    async def overtaken(store, bill, lines):
        await store_bill(store, replace(bill, period="2026-08", months=("2026-08",)), lines)
        await store_bill(store, bill, lines)

    monkeypatch.setattr(billing, "store_bill", overtaken)
    with pytest.raises(FencedError, match="run this again"):
        books.close("2026-09")
    assert len(list(books.lake.glob("_meta/bills/*"))) == 3


def test_a_damaged_bill_is_never_taken_for_an_empty_one(books):
    ingest(books.lake, ran("1", -5, 3))
    books.close("2026-09")
    books.close("2026-10")
    min(books.lake.glob("_meta/bills/*.bin")).write_bytes(b"")
    with pytest.raises(HaltError, match="the bill for 2026-09, is missing or damaged"):
        books.run("2026-11")
    min(books.lake.glob("_meta/bills/*.json")).unlink()
    with pytest.raises(HaltError, match="put it back"):
        books.run("2026-09")


def test_verify_finds_a_harmed_bill_and_losing_the_newest_reopens_nothing(books):
    ingest(books.lake, ran("1", -5, 3))
    books.close("2026-09")
    [lines], [record] = (books.lake.glob(f"_meta/bills/*.{end}") for end in ("bin", "json"))
    for path, harm in ((lines, b"PAR1"), (record, None), (record, (b"2026-09", b"2026-08"))):
        whole = path.read_bytes()
        path.unlink()
        if harm:
            path.write_bytes(harm if path == lines else whole.replace(*harm))
        with pytest.raises(ServiceError, match="1 problem"):
            command("verify", "--lake", books.lake)
        with pytest.raises(HaltError, match=path.name):
            books.close("2026-09")
        path.write_bytes(whole)
    lines.with_name(f"{2:020}-interrupted.bin").write_bytes(b"")
    assert "OK" in command("verify", "--lake", books.lake).output


def test_a_statement_with_only_an_adjustment_is_not_called_empty(books, tmp_path):
    ingest(books.lake, ran("1", -5, 3))
    books.close("2026-09")
    ingest(books.lake, ran("late", -30, -20, "b"))
    where = "--lake", books.lake, "--site", books.path, "--out", (out := tmp_path / "report.html")
    said = command("report", *where, "--from=2026-10", "--to=2026-10", "--account=b").output
    assert "Nothing was found" not in said + out.read_text("utf-8")
    assert "10.00" in out.read_text("utf-8").partition('id="statement"')[2].partition("<script")[0]


def test_a_job_that_never_ended_on_a_busy_cluster_is_named(books):
    daily = [ran(str(day), day * DAY + 12, day * DAY + 13) for day in range(32)]
    ingest(books.lake, life("ghost", (0, "running"), cpu=1), *daily)
    assert "7 days or more, such as job ghost" in books.run("2026-10").stderr
    assert "ghost" not in books.run("2026-10", "--account=a").stderr


def test_a_run_whose_size_changed_between_snapshots_is_named(books):
    def shown(job_id, *steps):
        return [
            {"time": at(hours), "cluster": "c", "job_id": job_id, "state": state, "account": job_id}
            | fields
            for hours, state, fields in steps
        ]

    def running(hours, cpu, **more):
        return hours, "running", {"cpu": cpu} | more

    end = (4, "succeeded", {})
    ingest(
        books.lake,
        shown("grown", running(0, 1), running(3, 8), end),
        shown("open", running(0, 1, gpu=1), running(3, 1, gpu=2)),
        shown("given-gpus", running(0, 1), running(3, 1, gpu=8), end),
        shown("grown-later", running(-30, 1), running(3, 8), end),
        shown("steady", running(0, 2), running(3, 2), end),
        shown("retried", running(0, 1), (1, "queued", {}), running(3, 8), end),
        shown("split", running(0, 1), running(3, 8, started_at=at(3)), end),
    )
    assert re.search(r"size changed: 4\. .* job given-gpus", books.run("2026-10").stderr)
    assert books.money("2026-10")["split"] == (3 * 1 + 1 * 8, 0)


def test_a_run_whose_size_is_changed_by_an_event_is_named(books):
    def job(job_id, first, *later):
        steps = [(0, "running", first), *later]
        return [
            {"time": at(hours), "cluster": "c", "job_id": job_id, "event": event, "account": job_id}
            | fields
            for hours, event, fields in steps
        ]

    end = (4, "succeeded", {})
    ingest(
        books.lake,
        job("load-sent-as-cpu", {"cpu": 8}, (1, "usage", {"cpu": 0.4}), end),
        job("moved", {"cpu": 1, "gpu": 1}, (1, "suspended", {}), (2, "resumed", {"gpu": 2}), end),
        job("next-month", {"cpu": 1}, (40 * DAY, "usage", {"cpu": 2}), (41 * DAY, "failed", {})),
        job("open", {"cpu": 1}, (1, "usage", {"cpu": 2})),
        job("a-repeat", {"cpu": 2}, (1, "usage", {"cpu": 2}), end),
        job("described-late", {}, (1, "usage", {"cpu": 2, "gpu": 1}), end),
        job("corrected", {"cpu": 2}, (4, "succeeded", {"cpu": 4})),
    )
    said = books.run("2026-10", "--now=2026-12-01").stderr
    assert re.search(r"size changed: 4\. .* job load-sent-as-cpu", said)


def test_an_adjustment_with_no_rate_names_only_the_jobs_that_were_asked_for(books):
    books.site(f'{EUR}account = "a"')
    ingest(books.lake, ran("1", -5, 3))
    books.close("2026-09")
    ingest(books.lake, ran("mine", -9, -8, "b"), ran("theirs", -9, -8, "c"))
    assert books.money("2026-10", "--account=a") == {"a": (3, 0)}
    with pytest.raises(SettingsError, match="such as job mine") as error:
        books.run("2026-10", "--account=b")
    assert "theirs" not in str(error.value)


def test_users_text_stays_text_in_a_closed_bill(hostile, tmp_path):
    books = Books(shutil.copytree(hostile, tmp_path / "copy"), tmp_path)
    books.close("2026-10")
    assert set(books.money("2026-10", "--raw")) == set(HOSTILE)
    assert "'=1+1" in books.money("2026-10")
    assert "\x1b" not in books.run("2026-10", "--by", "owner,job_id").output


def test_a_wrong_call_is_named_and_closes_nothing(books):
    ingest(books.lake, ran("1", -5, 3, queue="q"))
    for arguments, message in (
        (["2026-09-01"], "not a month, a quarter or a year"),
        (["2026-09", "--by", "acount"], "did you mean account"),
        (["2026-09", "--by", "day"], "kept by the month"),
        (["2026-09", "--account", "a"], "takes no filter"),
        (["2027-01"], "has not ended"),
    ):
        with pytest.raises(ServiceError, match=message):
            books.run(*arguments, "--close", "--force")
    books.site(EUR + 'queue = "other"')
    with pytest.raises(SettingsError, match="queue 'q', account 'a'"):
        books.close("2026-09")
    assert not list(books.lake.glob("_meta/bills/*"))

    books.site(EUR)
    books.close("2026-09")
    for text, message in (
        (EUR + "from = 2026-10-01", "from 2026-09-30 to 2026-09-30"),
        (EUR.replace("EUR", "USD"), "closed bills have EUR"),
        ('timezone = "Asia/Tokyo"\n' + EUR, "closed bills have UTC"),
    ):
        books.site(text)
        with pytest.raises(SettingsError, match=message):
            books.run("2026-10")


def test_a_real_trace_costs_what_a_plain_loop_over_its_lines_gives(books):
    if not (log := PUBLIC / "xdmod-phillips.log").exists():
        pytest.skip("the public data is not here")
    zone = ZoneInfo("America/New_York")
    books.site("""timezone = "America/New_York"
        free = ["timeout"]
        rate = [
            {cpu_hour = 0.013, gpu_hour = 0.7, node_hour = 0.11},
            {from = 2016-12-31, billing_hour = 0.017, gpu_hour = 0.9},
            {from = 2016-12-29, queue = "focaccia", cpu_hour = 0.031},
        ]""")
    expected = Counter()
    lines = log.read_text().splitlines()
    for row in csv.DictReader(lines, PHILLIPS_COLUMNS.split(","), delimiter="|"):
        if not row["alloctres"] or row["state"] == "TIMEOUT":
            continue
        size = defaultdict(int, (part.split("=") for part in row["alloctres"].split(",")))
        cpu, gpu, node, units = (int(size[n]) for n in ("cpu", "gres/gpu", "node", "billing"))
        start, end = (datetime.fromisoformat(row[name] + "Z") for name in ("start", "end"))
        while start < end:
            day = start.astimezone(zone).date()
            until = min(end, datetime.combine(day + timedelta(days=1), time(), zone))
            per_hour = 13 * cpu + 700 * gpu + 110 * node
            if str(day) >= "2016-12-31":
                per_hour = 17 * units + 900 * gpu
            if str(day) >= "2016-12-29" and row["partition"] == "focaccia":
                per_hour = 31 * cpu
            expected[str(day.year), row["account"]] += per_hour * int(
                (until - start).total_seconds()
            )
            start = until

    def cost(year, account):
        exact = Decimal(expected[year, account]) / 3_600_000
        return exact.quantize(Decimal("0.01"), ROUND_HALF_UP)

    for number, half in enumerate((lines[::2], lines[1::2])):
        (path := books.folder / f"{number}.psv").write_text("\n".join(half) + "\n")
        asyncio.run(import_files(books.lake, path, columns=PHILLIPS_COLUMNS, timezone="UTC"))
        december = books.rows("2016-12", "--close", "--force")
    january, billed = books.rows("2017-01"), Counter()
    assert sum(Decimal(row["adjustment"]) for row in january) > 10
    for row in december + january:
        billed[row["account"]] += Decimal(row["total"])
    assert +billed == +Counter({a: cost("2016", a) + cost("2017", a) for _, a in list(expected)})
