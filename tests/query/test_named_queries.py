"""Each named query against figures worked out on paper, and the hours against a plain loop."""

import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from pytest import approx

from stream_svc.errors import SettingsError
from stream_svc.query.named_queries import NAMED
from tests.query.lakes import GIB, NOW, at, command, ingest, life, rows
from tests.support.events import simulated

HOUR = 3600
SEPTEMBER, OCTOBER = (("--from", month, "--to", month) for month in ("2026-09", "2026-10"))


def ask(lake, name, *flags):
    return [tuple(row.values()) for row in rows(lake, name, "--now", NOW, *flags)]


def test_waiting_and_oldest(story):
    assert ask(story, "waiting") == [("c", "short", 1, 1, 4, None, 6 * HOUR, 8 * HOUR, "queued")]
    assert ask(story, "oldest") == [
        ("c", "queued", "short", "ann", "queued", 1, None, at(2), 8 * HOUR),
        ("c", "on-hold", "short", "bob", "held", 3, None, at(6), 4 * HOUR),
    ]


def test_waits_are_of_the_jobs_that_started_in_the_period_ended_or_not(story):
    assert [row[:7] for row in ask(story, "waits")] == [
        ("gpu", "5-16", 2, 2 * HOUR, approx(2.9 * HOUR), 3 * HOUR, 4),
        ("short", "2-4", 3, HOUR, approx(2.8 * HOUR), 3 * HOUR, 4.5),
    ]
    assert ask(story, "waits", *SEPTEMBER, "--by", "owner")[0][:3] == ("ann", 2, 2 * HOUR)


def test_usage_splits_runs_at_the_edge_and_knows_on_which_side_one_was_suspended(story):
    # "across" has 3 h of 4 cores before midnight and 1 h after; "paused" 0.5 h and 2.5 h of 2.
    assert ask(story, "usage", *SEPTEMBER) == [("physics", 2, 0, 3.5, 3, 13, None)]
    assert ask(story, "usage", *OCTOBER) == [
        ("biology", 4, 1, 6.5, None, 52, 10),
        ("physics", 3, 0, 4, 1, 10, None),
    ]


def test_usage_in_another_zone_by_a_label_and_at_a_price(story):
    rates = "--cpu-hour-rate", 0.5, "--gpu-hour-rate", 2
    berlin = *SEPTEMBER, "--timezone", "Europe/Berlin", "--by", "labels.display_id"
    assert ask(story, "usage", *berlin, *rates) == [("12_3", 1, 0, 1, 1, 4, None, 2)]
    assert ask(story, "usage", "--owner", "bob", *rates)[0][-1] == 52 * 0.5 + 10 * 2


def test_a_job_that_is_suspended_now_counts_only_the_time_that_it_ran(lake):
    ingest(
        lake,
        life("1", (-3, "running"), (-2, "suspended"), (-1, "resumed"), (2, "suspended"), cpu=1),
    )
    assert [ask(lake, "usage", *month)[0][5] for month in (SEPTEMBER, OCTOBER)] == [2, 2]


def test_a_lost_run_that_began_earlier_has_no_hours(lake):
    ingest(lake, life("1", (-3, "running"), (1, "running"), (2, "succeeded"), cpu=1))
    assert ask(lake, "usage", *SEPTEMBER) == []
    assert ask(lake, "usage", *OCTOBER) == [(None, 1, 0, 1, None, 1, None)]


def test_lost_hours(story):
    assert ask(story, "lost-hours", *OCTOBER) == [
        ("failure", 2, 17, 4, approx(100 * 17 / 62)),
        ("preemption", 1, 8, 2, approx(100 * 8 / 62)),
        ("retry", 1, 4, 1, approx(100 * 4 / 62)),
    ]


def test_endings_failures_and_failing_nodes(story):
    assert ask(story, "endings") == [("short", 3, 3, 2, 1, 0, 0), ("gpu", 2, 1, 0, 1, 1, 0)]
    assert ask(story, "failures") == [("oom", 137, 2, 2, 29, 7, "unlucky")]
    # n1 is only the second host of bob's run. n2 failed two runs, but of one owner.
    assert ask(story, "failing-nodes") == [("c", "n1", 2, 2, 3, approx(200 / 3))]


def test_efficiency_compares_only_what_is_known_on_both_sides(story):
    assert ask(story, "efficiency") == [
        ("ann", 3, 16, 12, 75, 8 * GIB, 2 * GIB, 25, 10 * HOUR, 4 * HOUR, 40),
        ("bob", 3, *[None] * 9),
    ]


def test_utilisation_takes_its_capacity_from_the_latest_snapshot(story):
    hours = ask(story, "utilisation", *OCTOBER, "--owner", "bob")
    assert [hour[2] for hour in hours] == [0, 8, 0, 4, 8, 8, 0, 8, 8, 8]
    assert hours[0] == (at(0), "c", 0, 0, None, None, None, None, None)
    assert hours[1] == (at(1), "c", 8, 2, 32, 25, 4, 50, 50)  # n2 does not say what is in use
    assert hours[9] == (at(9), "c", 8, 1, 32, 25, 4, 25, None)


def test_a_job_sets_progress_counts_its_jobs_of_any_time(story):
    assert ask(story, "job-sets", *SEPTEMBER) == [("c", "s", 4, 1, 0, 2, 1, 0, 75, at(3), at(24))]


def running_stretches(events, now):
    """(account, cores, from, to), straight from the events."""
    jobs, since = {}, {}
    for one in (e for e in events if "task_id" not in e and e["event"] != "usage"):
        job = jobs.setdefault(one["job_id"], one)
        if (start := since.pop(one["job_id"], None)) is not None:
            yield job["account"], job["cpu"], start, one["time"] / 1e6
        if one["event"] in ("running", "resumed"):
            since[one["job_id"]] = one["time"] / 1e6
    for job_id, start in since.items():
        yield jobs[job_id]["account"], jobs[job_id]["cpu"], start, now


def test_hours_equal_a_plain_loop_over_the_events_whatever_the_edges(lake):
    events = simulated(8000)
    ingest(lake, events[:4000])
    ingest(lake, events[4000:])  # state that is a snapshot and a delta
    now = events[-1]["time"] / 1e6 + 600
    stretches = list(running_stretches(events, now))
    pauses = [e["time"] / 1e6 + 30 for e in events if e["event"] == "suspended"]
    zone = ZoneInfo("Asia/Kathmandu")

    def text(seconds):
        return datetime.fromtimestamp(seconds, zone).replace(tzinfo=None).isoformat()

    def expected(start, end):
        hours = Counter()
        for account, cores, first, last in stretches:
            hours[account] += cores * max(min(last, end) - max(first, start), 0) / HOUR
        return +hours

    for start, end in (
        (pauses[1], pauses[-2]),
        (pauses[5], now + HOUR),
        (pauses[8], pauses[8] + 9),
    ):
        flags = ["--from", text(start), "--to", text(end), "--now", text(now), "--timezone", zone]
        found = {row["account"]: row["cpu_hours"] for row in rows(lake, "usage", *flags)}
        assert found == approx(expected(start, end))
        by_hour = [row["cpu_hours"] for row in rows(lake, "utilisation", *flags)]
        assert sum(by_hour) == approx(expected(start, end).total())


def test_a_repeated_filter_takes_any_of_its_values(story):
    both = "--account", "physics", "--account", "biology"
    assert ask(story, "usage", *both) == ask(story, "usage")
    assert [row[0] for row in ask(story, "usage", *both, "--queue", "gpu")] == ["biology"]
    assert (
        "across" in command("job", "across", "--lake", story, "--cluster=c", "--cluster=d").stdout
    )


def test_by_month_week_and_day(story):
    assert [(row[0], row[1], row[5]) for row in ask(story, "usage", "--by", "month")] == [
        ("2026-09", 2, 13),
        ("2026-10", 7, 62),
    ]
    assert [(r[0], r[1], r[5]) for r in ask(story, "usage", "--by", "week")] == [
        ("2026-W40", 7, 75)
    ]
    assert [row[:2] for row in ask(story, "waits", "--by", "day")] == [
        ("2026-09-30", 2),
        ("2026-10-01", 3),
    ]
    far_west = "--by", "day", "--timezone", "America/Los_Angeles"
    assert [row[:2] for row in ask(story, "endings", *far_west)] == [("2026-09-30", 5)]


def test_a_period_in_words_is_of_the_zones_own_calendar(story):
    last = "--from", "last-month", "--to", "last-month"
    assert ask(story, "usage", *last) == ask(story, "usage", *SEPTEMBER)
    assert ask(story, "usage", *last, "--timezone", "Pacific/Pago_Pago") == []
    assert ask(story, "usage", "--from", "2026-Q4", "--to", "2026") == ask(story, "usage", *OCTOBER)


def test_use_is_unknown_before_a_clusters_first_event(story):
    hours = ask(story, "utilisation", "--from", at(-7), "--to", at(-2))
    assert [hour[2] for hour in hours] == [None, None, 0, 0, 4]


def test_an_open_job_is_not_counted_past_its_time_limit(lake):
    paused = (-4, "running"), (-3, "suspended"), (-1, "resumed")
    ingest(lake, life("1", *paused, cpu=1, time_limit_seconds=3 * HOUR))
    assert [row[5] for row in ask(lake, "usage", "--by", "month", "--to", "2026-10")] == [2, 1]
    assert sum(row[2] or 0 for row in ask(lake, "utilisation", "--to", "2026-10")) == approx(3)
    flags = "--lake", lake, "--now", NOW
    assert "1 job within the time limit" in command("query", "usage", *flags).stderr
    assert '"cpu_hours": 3.0' in command("job", "1", *flags, "--output", "json").stdout
    assert re.search(r"running\D+3h 00m", command("job", "1", *flags).stdout.split("went")[1])


def test_a_day_on_which_clocks_go_back_has_25_hours(lake):
    ingest(lake, life("1", (23 * 24, "running"), (26 * 24, "succeeded"), cpu=1))
    day = "--from", "2026-10-25", "--to", "2026-10-25", "--timezone", "Europe/Berlin"
    assert rows(lake, "usage", *day)[0]["cpu_hours"] == 25
    hours = rows(lake, "utilisation", *day, "--now", "2026-11-01")
    assert [row["cpu_hours"] for row in hours] == [1] * 25
    assert [row["hour"][11:] for row in hours[2:4]] == ["02:00:00+02:00", "02:00:00+01:00"]


def test_running_jobs_count_up_to_the_present_and_a_stale_lake_says_so(lake):
    started = datetime.now(UTC) - timedelta(days=3)
    ingest(lake, [{"time": started.isoformat(), "job_id": 1, "event": "running", "cpu": 1}])
    assert rows(lake, "usage", "--to", "2100-01")[0]["cpu_hours"] == approx(72, abs=0.2)
    said = command("query", "usage", "--lake", lake, "--to", "2100-01").stderr
    assert "1 job still running on default, up to 3d 00h after that cluster's newest" in said


def test_a_live_cluster_does_not_hide_that_another_is_stale(lake):
    ingest(
        lake,
        *(life("1", (-62, "running"), cluster=name) for name in ("old", "live")),
        *(life("2", (-70, "submitted"), cluster=name) for name in ("old", "live")),
        life("3", (9, "cancelled"), cluster="live"),
    )
    for name, warning in (
        ("usage", "1 job still running on old, up to 3d 00h after"),
        ("waiting", "The newest event of old is 3d 00h old, so its 1 job may"),
    ):
        _, said = command("query", name, "--lake", lake, "--now", NOW).stderr.splitlines()
        assert warning in said


def test_a_job_ends_in_one_period_whichever_dates_the_edges_cut(lake):
    hours = range(-50, 50, 2)
    ingest(lake, *(life(str(hour), (hour, "failed")) for hour in hours))
    for start, end in ((-48, 24), (-26, 26), (-24, 2), (-2, 24), (2, 6), (0, 6), (-2, 2), (0, 24)):
        count = sum(start <= hour < end for hour in hours)
        found = ask(lake, "failures", "--from", at(start), "--to", at(end))
        assert found == [(None, None, count, None, None, None, str(end - 2))]


def test_a_set_that_goes_on_counts_its_jobs_from_before_the_period(lake):
    ingest(
        lake,
        *(life(name, (-30, "succeeded"), job_set=name) for name in ("over", "open", "ended")),
        life("1", (1, "submitted"), job_set="open"),
        life("2", (2, "failed"), job_set="ended"),
    )
    assert ask(lake, "job-sets", *OCTOBER) == [
        ("c", "open", 2, 1, 0, 1, 0, 0, 50, at(-30), None),
        ("c", "ended", 2, 0, 0, 1, 1, 0, 100, at(2), None),
    ]


@pytest.mark.parametrize("name", [name for name in NAMED if name != "budgets"])
def test_each_is_listed_and_says_why_it_is_empty(name, story):
    assert f"  {name} " in command("query").stdout
    result = command("query", name, "--lake", story, "--cluster", "x'y", "--output", "json")
    assert result.stdout == "[]\n"
    assert "cluster x'y" in result.stderr
    assert NAMED[name].is_of_now or "has events of 2026-09-30 through 2026-10-01" in result.stderr


def test_the_cluster_of_a_shared_environment_hides_nothing(story, monkeypatch):
    monkeypatch.setenv("STREAM_SVC_CLUSTER", "other")
    assert len(ask(story, "usage")) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["usage", "--by", "ownr"], "did you mean owner"),
        (["usage", "--by", "labels.a']; --"], "cannot group by"),
        (["usage", "--by", "labels.a,labels.A"], "differ only in case"),
        (["usage", "--from", "2026-13"], "is not a month, a day or a time"),
        (["usage", "--from", "2026-10-02", "--to", "2026-10-01"], "must not be later"),
        (["usage", "--cpu-hour-rate", "nan"], "finite"),
        (["usage", "--from", "last-mnth"], "did you mean last-month"),
        (["waiting", "--by", "day"], "--by day does not apply"),
        (["budgets"], "give --site"),
        (["waiting", "--from", "2026-10"], "--from does not apply to waiting"),
        (["FROM jobs", "--owner", "ann"], "--owner does not apply to SQL"),
        (["usge", "--by", "owner"], "did you mean usage"),
    ],
)
def test_a_wrong_call_is_named(arguments, message, story):
    with pytest.raises(SettingsError, match=message):
        command("query", *arguments, "--lake", story)
