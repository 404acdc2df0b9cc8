"""Polls, alone and beside a log, against a made-up schedd. tests/live has the real one."""

import re
from itertools import pairwise

import pytest

from stream_svc.adapters.htcondor import state
from stream_svc.adapters.htcondor.classads import is_secret
from tests.support.oracle import SECOND
from tests.unit.adapters.htcondor.support import (
    T0,
    Feed,
    ad,
    as_json,
    capture,
    evicted,
    ran,
    record,
    terminated,
)


class Schedd:
    def __init__(self, *history):
        self.queue, self.history, self.failing = [], list(history), None

    def __call__(self, command):
        if command[0] == self.failing:
            return None
        if command[0] == "condor_status":
            return capture("condor_status.json")
        options = dict(pairwise(command))
        ads = self.queue if command[0] == "condor_q" else self.history[::-1]
        if mark := re.match(r"ClusterId == (\d+)", options.get("-since", "")):
            ads = ads[: [*(one["ClusterId"] for one in ads), int(mark[1])].index(int(mark[1]))]
        if "-constraint" not in options:
            ads = ads[: int(options.get("-match", len(ads)))]
        names = options["-attributes"].split(",")
        return as_json(*({n: one[n] for n in names if n in one} for one in ads)) if ads else b""


SECOND_RUN = ran(30, 2, JobStartDate=5, JobLastStartDate=5, LastVacateTime=12)
TIMELINE = [
    (0, record(0, 0), ad(1, 0)),
    (5, record(1, 5), ad(2, 5, **ran(5))),
    (
        12,
        evicted(12) + record(12, 12),
        ad(5, 12, **ran(5), LastJobStatus=2, RemoteWallClockTime=7, HoldReasonCode=1),
    ),
    (20, record(13, 20), ad(1, 20, **ran(5), LastJobStatus=5, RemoteWallClockTime=7)),
    (30, record(1, 30), ad(2, 30, **SECOND_RUN, RemoteWallClockTime=7)),
    (40, record(10, 40), ad(7, 40, **SECOND_RUN, RemoteWallClockTime=7, LastSuspensionTime=40)),
    (
        44,
        record(11, 44),
        ad(2, 44, **SECOND_RUN, RemoteWallClockTime=7, CumulativeSuspensionTime=4),
    ),
    (
        60,
        terminated(60),
        ad(
            4,
            60,
            **SECOND_RUN,
            RemoteWallClockTime=37,
            CumulativeSuspensionTime=4,
            CommittedTime=30,
        ),
    ),
]
LIFECYCLE = list(
    zip(
        [
            "submitted",
            "running",
            "held",
            "released",
            "running",
            "suspended",
            "resumed",
            "succeeded",
        ],
        [time for time, _, _ in TIMELINE],
        strict=True,
    )
)


def watch(every, first=-1, log_from=None, log_lag=0):
    """The log has the records from `log_from` on, and is read `log_lag` seconds late."""
    feed, schedd = Feed(quick=True), Schedd(ad(3, -50, job="9.0", QDate=-60))
    unread = [(at, text) for at, text, _ in TIMELINE if log_from is not None and at >= log_from]
    for now in range(first, 160, every):
        schedd.queue = [one for at, _, one in TIMELINE if at <= now][-1:]
        if now >= 60:
            schedd.queue, schedd.history[1:] = [], schedd.queue
        more = b"".join(text for at, text in unread if at <= now - log_lag)
        unread = [(at, text) for at, text in unread if at > now - log_lag]
        feed.round(more, now=T0 + now, answer=schedd)
    return feed.assert_clean()


def assert_right_totals(feed):
    [job] = feed.jobs.values()  # not the one that had ended before
    assert (job["num_runs"], job["run_seconds"], job["suspended_seconds"]) == (2, 33, 4)
    assert (job["wait_seconds"], job["owner"], job["labels"]["CommittedTime"]) == (5, "alice", "30")
    assert not feed.engine.duplicates


def test_frequent_polls_alone_give_the_whole_lifecycle_at_the_schedulers_times():
    assert watch(every=3).lifecycle() == LIFECYCLE


@pytest.mark.parametrize("every", [7, 11, 16, 22, 36, 43, 70])
@pytest.mark.parametrize("first", [-1, 15, 42])
def test_rare_polls_alone_give_the_right_totals(every, first):
    assert_right_totals(watch(every, first))


@pytest.mark.parametrize("log_lag", [0, 2, 4])
def test_beside_a_log_the_lifecycle_is_the_logs(log_lag):
    feed = watch(every=3, log_from=0, log_lag=log_lag)
    assert feed.lifecycle() == LIFECYCLE
    assert_right_totals(feed)


@pytest.mark.parametrize("log_from", [0, 3, 10, 15, 25, 35, 42, 50, 99])
@pytest.mark.parametrize(("every", "log_lag"), [(4, 0), (4, 25), (17, 3), (45, 0)])
def test_nothing_is_doubled_or_late_wherever_the_log_begins_and_however_it_lags(
    log_from, every, log_lag
):
    assert_right_totals(watch(every, first=log_from % 50, log_from=log_from, log_lag=log_lag))


def test_a_poll_is_wanted_for_a_new_job_and_for_an_ending_and_asks_only_for_those():
    feed, schedd, wanted = Feed(quick=True), Schedd(), []
    feed.round(now=T0, answer=schedd)
    for text, one in [
        (TIMELINE[0][1], TIMELINE[0][2]),
        (TIMELINE[1][1], None),
        (terminated(9), TIMELINE[-1][2]),
    ]:
        schedd.queue, feed.commands = [one], []
        wanted.append(feed.round(text, now=T0 + 9, answer=one and schedd).wanted_poll)
    assert wanted == [True, False, True]
    assert [command[:3] for command in feed.commands] == [("condor_q", "-allusers", "1.0")]


def test_a_backlog_takes_its_attributes_from_the_history_of_before_the_first_poll():
    log = b"".join(text for _, text, _ in TIMELINE)
    assert_right_totals(Feed(quick=True).round(log, answer=Schedd(TIMELINE[-1][2])).assert_clean())


def test_a_failed_command_loses_nothing():
    feed, schedd = Feed(quick=True), Schedd()
    feed.round(now=T0, answer=schedd)
    schedd.history, schedd.failing = [TIMELINE[-1][2]], "condor_history"
    assert not feed.round(now=T0 + 70, answer=schedd).events
    schedd.failing = "condor_status"
    assert_right_totals(feed.round(now=T0 + 80, answer=schedd))


def test_an_ended_job_that_stays_in_the_queue_is_emitted_once_even_if_it_is_forgotten(monkeypatch):
    monkeypatch.setattr(state, "MAX_ENDED", 2)
    feed, schedd = Feed(quick=True), Schedd()
    schedd.queue = [ad(4, n, job=f"{n}.0") for n in range(1, 6)]
    assert len(feed.round(answer=schedd).round(answer=schedd).events) == 10


def test_each_poll_gives_a_snapshot_and_fetches_no_secret():
    feed, schedd = Feed(quick=True, keep_attributes=("Site",)), Schedd()
    feed.round(now=T0, answer=schedd)
    schedd.queue = [ad(1, 0), ad(5, 0, job="2.0")]
    feed.round(now=T0 + 5, answer=schedd)
    seen = [(s.time // SECOND - T0, s.jobs["idle"], s.slots[0].cpu_used) for s in feed.snapshots]
    assert seen == [(0, 0, 4), (5, 1, 4)]
    for command in feed.commands:
        names = command[command.index("-attributes") + 1].split(",")
        assert not any(map(is_secret, names))
        assert ("Site" in names) == (command[0] != "condor_status")
