import asyncio
import html
import json
import re

import pytest

from stream_svc.errors import SettingsError
from stream_svc.lake.format import kafka_stream
from stream_svc.query import database
from tests.query.lakes import GIB, HOSTILE, NOW, at, command, ingest, life
from tests.support.scheduler_files import PUBLIC, import_files
from tests.testbed.browser import OVERFLOWING, browser, visit

PHILLIPS_COLUMNS = (
    "jobid,jobidraw,cluster,partition,qos,account,group,gid,user,uid,submit,eligible,start,end,"
    "elapsed,exitcode,state,nnodes,ncpus,reqcpus,reqmem,reqtres,alloctres,timelimit,nodelist,jobname"
)


@pytest.fixture
def report(tmp_path):
    def write(lake, *flags):
        command("report", "--lake", lake, "--out", tmp_path / "report.html", *flags)
        return tmp_path / "report.html"

    return write


def totals_in(path):
    return dict(re.findall(r"<dt>(.*?)</dt><dd>(.*?)</dd>", path.read_text()))


def flaws_in(path):
    return dict(re.findall(r'<li class="flaw"><span>(.*?)</span><b>(.*?)</b>', path.read_text()))


def table_in(path, name):
    """Each row, by the table's headings."""
    figure = re.search(rf'id="table-{name}">(.*?)</figure>', path.read_text(), re.DOTALL)[1]
    rows = re.findall("<tr>(.*)</tr>", figure)
    headings, *cells = (re.findall(r"<t[hd][^>]*>(.*?)</t[hd]>", row) for row in rows)
    return [dict(zip(headings, row, strict=True)) for row in cells]


def test_the_totals_are_those_that_open_xdmod_publishes(lake, report):
    if not (log := PUBLIC / "xdmod-phillips.log").exists():
        pytest.skip("the public data is not here")
    asyncio.run(import_files(lake, log, columns=PHILLIPS_COLUMNS, timezone="UTC"))
    assert totals_in(report(lake)).items() >= {
        ("CPU hours", "11,767.9883"),
        ("GPU hours", "506.9128"),
        ("Node hours", "1,344.8686"),
        ("Wall hours", "438.8203"),
        ("Wait hours", "18,829.9292"),
        ("Jobs ended", "4,285"),
        ("Of which ran", "4,046"),
    }


def test_in_a_browser_it_is_clean_and_users_text_stays_text(story, hostile, report):
    rates = "--cpu-hour-rate", 0.5, "--gpu-hour-rate", 2, "--currency", "EUR"
    with browser() as chromium:
        url = report(story, "--from", "2026-10", "--now", NOW, *rates).as_uri()
        with visit(chromium, url, timezone_id="America/Denver") as seen:
            page = seen.page
            page.wait_for_selector("body[data-drawn]")
            assert page.inner_text("#tile-cost").split("\n")[:2] == ["Cost, EUR", "51.00"]
            assert page.locator(".chart .main-svg").count() >= page.locator(".chart").count() > 8
            bars = page.eval_on_selector("#chart-account-cpu_hours", "chart => chart.data[0].x")
            assert bars == [52, 10]
            used, capacity = page.eval_on_selector("#chart-gpu", "chart => chart.data")
            assert (used["x"][1], used["y"][1], capacity["y"][1]) == ("2026-10-01 01:00", 2, 4)
            assert used["x"][-2:] == ["2026-10-01 09:00", "2026-10-01 10:00"]
            assert used["y"][-2:] == [1, 1]  # the last step has a width
            assert page.locator("section").last.get_attribute("id") == "completeness"
            seen.assert_clean()

        url = report(hostile, "--currency", HOSTILE[0]).as_uri()
        with visit(chromium, url, width=390, dark=True) as seen:
            page = seen.page
            page.wait_for_selector("body[data-drawn]")
            hover = """chart => {
                const pointNumber = chart.data[0].hovertext.findIndex(t => t.includes("link"));
                Plotly.Fx.hover(chart, [{curveNumber: 0, pointNumber}]);
                return chart.querySelector(".hovertext").textContent;
            }"""
            assert HOSTILE[1] in page.eval_on_selector("#chart-owner-cpu_hours", hover)
            assert page.locator("main a, main img, main script").count() == 0
            owners = page.locator("#table-usage-by-owner td:first-child").all_inner_texts()
            assert {text for text in HOSTILE if text.isprintable()} < set(owners)
            assert HOSTILE[0] in page.text_content("#chart-owner-cpu_hours")
            assert page.evaluate("document.documentElement.scrollWidth") == 390
            assert page.evaluate(OVERFLOWING) == []
            page.set_viewport_size({"width": 700, "height": 900})  # as wide as a sheet of A4
            page.emulate_media(media="print")
            assert page.evaluate(OVERFLOWING) == []
            seen.assert_clean()


def test_it_ends_with_what_the_period_lacks(lake, report):
    ingest(
        lake,
        life("lost", (0, "submitted"), (1, "running"), (2, "submitted")),
        life("unstarted", (3, "succeeded"), (2, "running")),
        life("no-cpu", (72, "running"), (73, "failed"), (73.5, "held")),
        [{"time": 0}],
    )
    commits = lake / "_meta" / kafka_stream("jobs", 3, 1) / "commits"
    commits.mkdir(parents=True)
    (commits / f"{1:020}.json").write_text(json.dumps({"seq": 1, "progress": {"gaps": [[5, 47]]}}))
    flaws = flaws_in(path := report(lake, "--from", "2026-10-01", "--to", "2026-10-04"))
    assert flaws == {
        "Records rejected since": "1",
        "Lost jobs": "1",
        "Lost runs": "1",
        "Gaps in Kafka": "1",
        "Days with no event": "2",
        "Runs with no CPU count": "2",
        "Late events": "1",
    }
    text = path.read_text()
    assert "2026-10-02 to 2026-10-03" in text
    assert '<td>jobs</td><td class="n">3</td><td class="n">5</td><td class="n">42</td>' in text
    assert totals_in(path)["CPU hours"] == "-"


def test_an_ending_with_no_start_is_a_flaw_and_a_whole_period_has_none(lake, story, report):
    assert flaws_in(report(story, "--now", NOW)) == {}
    ingest(lake, life("1", (3, "succeeded")))
    assert flaws_in(path := report(lake)) == {"Jobs that succeeded with no start": "1"}
    assert totals_in(path).items() >= {("Wall hours", "-"), ("Wait hours", "-"), ("Failed", "0")}


def test_of_very_many_sets_the_open_and_the_latest_are_shown_whole(lake, report):
    ingest(
        lake,
        *(life(str(n), (n / 1000, "succeeded"), job_set=f"s{n}") for n in range(2100)),
        life("early", (-99, "failed"), job_set="s2099"),
        life("open", (0, "submitted"), job_set="s0"),
    )
    text = report(lake, "--from", "2026-10", "--now", NOW).read_text()
    shown = re.findall(r'<td>c</td><td>(s\d+)</td><td class="n">(\d+)</td>', text)
    assert shown == [("s0", "2"), ("s2099", "2"), *((f"s{n}", "1") for n in range(2098, 2050, -1))]
    assert "At least 1,951 more" in text


def test_an_empty_period_names_the_days_that_there_are(story, tmp_path):
    out = tmp_path / "report.html"
    said = command("report", "--lake", story, "--out", out, "--to", "2020-01").stderr
    for text in (said, html.unescape(out.read_text())):
        assert "The lake has events of 2026-09-30 through 2026-10-01." in text
    with pytest.raises(SettingsError, match="there is no folder"):
        command("report", "--lake", story, "--out", tmp_path / "absent" / "report.html")


def test_a_filter_that_no_job_passes_is_said_though_the_pool_has_snapshots(story, tmp_path):
    flags = "--out", tmp_path / "report.html", "--account", "phisics"
    assert "No job ran or ended in" in command("report", "--lake", story, *flags).stderr


def test_one_stray_time_does_not_swamp_the_charts(lake, report):
    stray = {"time": "2001-01-01T00:00:00Z", "job_id": "stray", "event": "cancelled"}
    ingest(lake, [stray], life("1", (0, "running"), (1, "succeeded"), cpu=2))
    text = report(lake).read_text()
    charts = json.loads(re.search(r'id="chart-data">(.*?)</script>', text)[1])
    assert len(charts["cpu"]["times"]) == 25 * 12 + 10


def test_one_silent_cluster_among_several_is_named(lake, report):
    daily = (life(str(day), (24 * day, "cancelled"), cluster="a") for day in range(4))
    seldom = (life(str(day), (24 * day, "cancelled"), cluster="b") for day in (0, 3))
    stopped = life("1", (-48, "cancelled"), cluster="stopped")
    retired = life("1", (-24 * 200, "cancelled"), cluster="retired")
    ingest(lake, *daily, *seldom, stopped, retired)
    period = "--from", "2026-10-01", "--to", "2026-10-04", "--now", "2026-11-01"
    assert flaws_in(path := report(lake, *period)) == {"Days with no event": "4"}
    named = "feed: b on 2026-10-02 to 2026-10-03; stopped on 2026-10-01 to 2026-10-04."
    assert named in path.read_text()
    assert flaws_in(report(lake, *period, "--cluster", "a")) == {}


def test_with_cpu_use_unknown_the_largest_owners_come_first_and_none_is_called_idle(lake, report):
    steps = (0, "running"), (1, "succeeded", {"memory_used_bytes": GIB})
    sizes = {"ann": 1, "bob": 9, "cy": 5}
    ingest(lake, *(life(o, *steps, owner=o, cpu=n, memory_bytes=GIB) for o, n in sizes.items()))
    path = report(lake)
    assert [row["owner"] for row in table_in(path, "efficiency")] == ["bob", "cy", "ann"]
    assert "most idle" not in path.read_text()


def test_a_failed_jobs_hours_are_those_inside_the_period(lake, report):
    retried = (-9, "running"), (-5, "requeued"), (-4, "running"), (-1, "suspended"), (1, "resumed")
    ingest(
        lake,
        life("1", *retried, (2, "requeued"), (3, "running"), (4, "failed"), cpu=10),
        life("1", (5, "submitted"), (5, "running"), (6, "failed"), cpu=1),
        life("2", (-9, "running"), (-5, "requeued"), (1, "failed", {"reason": "late"}), cpu=3),
    )
    rows = table_in(report(lake, "--from", "2026-10"), "failures")
    assert [(row["jobs"], row["CPU hours"]) for row in rows] == [("2", "21.00"), ("1", "0.00")]


def test_held_jobs_are_waiting_and_a_stale_lake_says_so(lake, report):
    ingest(lake, life("1", (0, "submitted"), (1, "held"), queue="q"))
    [row] = table_in(path := report(lake, "--now", at(100)), "waiting")
    assert (row["queued"], row["held"]) == ("0", "1")
    assert "newest event of c is 4d 03h old, so its 1 job may no longer" in path.read_text()
    assert "may no longer" not in report(lake, "--now", at(2)).read_text()


def test_one_owners_jobs_say_nothing_of_failing_nodes(story, report):
    assert table_in(report(story), "failing-nodes")[0]["node"] == "n1"
    assert "failing-nodes" not in report(story, "--owner", "ann").read_text()
    said = command("query", "failing-nodes", "--lake", story, "--owner", "ann").stderr
    assert "cannot be told from" in said


def test_waits_are_by_queue_and_since_a_job_was_eligible(lake, story, report):
    rows = table_in(report(story), "waits-by-queue")
    assert [(r["queue"], r["median wait"]) for r in rows] == [
        ("gpu", "2h 00m"),
        ("short", "1h 00m"),
    ]
    assert "median eligible wait" not in rows[0]
    steps = (0, "submitted"), (10, "running")
    ended = life("2", *steps, (11, "failed"), eligible_at=at(7))
    ingest(lake, life("1", *steps, eligible_at=at(9)), ended)
    [row] = table_in(report(lake), "waits-by-queue")
    assert (row["median wait"], row["median eligible wait"]) == ("10h 00m", "2h 00m")


def test_with_a_site_file_an_account_gets_its_statement_and_its_budget(lake, report, tmp_path):
    (site := tmp_path / "site.toml").write_text(
        'currency = "EUR"\nrate = [{ cpu_hour = 0.5 }]\n'
        'budget = [{ account = "a", period = "2026", amount = 100 }]'
    )

    def job(name, start, **fields):
        return life(name, (start, "running"), (start + 1, "succeeded"), owner=name, **fields)

    ingest(lake, job("ann", -5, account="a", cpu=2), job("bob", 5, account="a", cpu=8))
    command("bill", "2026-09", "--lake", lake, "--site", site, "--close", "--force")
    ingest(lake, job("late", -9, account="a", cpu=6), job("other", 5, account="b", cpu=1))
    flags = "--site", site, "--account", "a", "--now", "2026-11-01"
    [row] = table_in(
        path := report(lake, *flags, "--from", "2026-10", "--to", "2026-10"), "statement"
    )
    assert (row["cost"], row["adjustment"], row["total"]) == ("4.00", "3.00", "7.00")
    assert [row["owner"] for row in table_in(path, "statement-by-owner")] == ["bob", "late"]
    assert table_in(path, "budgets")[0]["left"] == "92"
    [row] = table_in(
        path := report(lake, *flags, "--from", "2026-09", "--to", "2026-09"), "statement"
    )
    assert (row["total"], "<b>closed</b>" in path.read_text()) == ("1.00", True)


@pytest.mark.parametrize("most_bytes", [0, 1, 2**30])
def test_small_files_that_are_loaded_first_give_the_same_report(
    story, report, monkeypatch, most_bytes
):
    """The period leaves out the lake's first date, whose files are then read as they are."""
    flags = ("--from", "2026-10-01", "--to", "2026-10-01", "--now", NOW)
    plain, loaded, load = report(story, *flags).read_text(), [], database.Database._load
    monkeypatch.setattr(database, "_FEW_FILES", 0)
    monkeypatch.setattr(database, "_MOST_LOADED_BYTES", most_bytes)
    monkeypatch.setattr(database, "_FILES_AT_ONCE", 1)
    monkeypatch.setattr(database.Database, "_load", lambda *to: (loaded.append(to[1]), load(*to)))
    assert report(story, *flags).read_text() == plain
    assert loaded == ["events", "runs", "jobs"]
