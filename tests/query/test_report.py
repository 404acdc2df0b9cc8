import asyncio
import html
import json
import re

import pytest

from stream_svc.errors import SettingsError
from stream_svc.lake.format import kafka_stream
from tests.query.lakes import HOSTILE, NOW, command, ingest, life
from tests.support.scheduler_files import PUBLIC, import_files
from tests.testbed.browser import browser, visit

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
            assert "</script><scrip…" in page.text_content("#chart-owner-cpu_hours")
            assert page.evaluate("document.documentElement.scrollWidth") == 390
            seen.assert_clean()


def test_it_ends_with_what_the_period_lacks(lake, report):
    ingest(
        lake,
        life("lost", (0, "submitted"), (1, "running"), (2, "submitted")),
        life("unstarted", (3, "succeeded"), (2, "running")),
        life("no-cpu", (72, "running"), (73, "failed")),
        [{"time": 0}],
    )
    ingest(lake, life("lost", (1.5, "held")))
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
    named = "feed: b on 2026-10-02 to 2026-10-03; stopped on 2026-10-01 to 2026-10-04 (UTC)"
    assert named in path.read_text()
    assert flaws_in(report(lake, *period, "--cluster", "a")) == {}
