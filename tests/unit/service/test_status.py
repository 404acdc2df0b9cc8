"""The live page's figures, and what it leaves out."""

import asyncio
import random
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest

from stream_svc.codecs.decoder import Decoder
from stream_svc.codecs.framing import frame
from stream_svc.codecs.reject_causes import RecentReject, RejectCauses, without_quotations
from stream_svc.metrics import catalog as m
from stream_svc.metrics.recorder import Recorder
from stream_svc.service.live_page import page as figures
from stream_svc.service.live_page import status as live_status
from stream_svc.service.live_page.page import LivePage
from stream_svc.service.live_page.status import job_figures
from tests.support.events import as_json, event


def shown_reason(record):
    [refused] = Decoder("c").decode(frame([record])).rejects.values()
    return refused.reason, without_quotations(refused.reason)


@pytest.mark.parametrize(
    ("fields", "shown"),
    [
        ({"event": "runing"}, "unknown event …: did you mean 'running'?"),
        ({"cpu": "4 cores"}, "cpu … must be a plain number, such as 1500 or 0.5, with no unit"),
        ({"cpu": -4111}, "cpu is …: it must be finite and not negative"),
        ({"time": -4111}, "time … is outside the years 1970 to 2100"),
        *(
            (
                {"time": bad},
                "time … is not ISO 8601 (2026-09-21T14:13:20Z) or epoch seconds, ms, µs or ns",
            )
            for bad in ("yesterday", "now()", "it's (noon)", [1], "x" * 500)
        ),
        ({"counters": {"a": []}}, "counters … that must be a number"),
        (
            {"job_id": None},
            "job_id is missing or empty: every event needs time, cluster, job_id, event",
        ),
    ],
)
def test_a_reason_keeps_its_sense_without_its_quotation(fields, shown):
    assert shown_reason(as_json(event("running") | fields))[1] == shown


def test_no_part_of_a_value_gets_through_whatever_marks_it_holds():
    rng, quoted = random.Random(1), 0
    for _ in range(150):
        marks = rng.choices(["Z", "Z", *"'\"[]{}()\\ :\n", "...", ": did you mean 'Z'?"], k=70)
        text = "Z" + "".join(marks[: rng.randrange(70)])
        value = rng.choice([text, [text], {text: text}])
        name = rng.choice(["event", "time", "cpu", "counters"])
        record = rng.choice([as_json(event("running") | {name: value})] * 4 + [text.encode()])
        reason, shown = shown_reason(record)
        quoted += "Z" in reason.replace("20Z", "")
        assert "Z" not in shown.replace("20Z", ""), reason
    assert quoted > 100


def test_rejects_are_counted_by_cause_and_rare_causes_cannot_fill_the_memory():
    causes = RejectCauses()
    records = [as_json(event("running") | {"time": f"day {n}"}) for n in range(30)]
    records += [records[0][:length] for length in (12, 13)]
    reasons = [shown_reason(record)[0] for record in records]
    reasons += [f"cause {n}" for n in range(500)]
    causes.add(RecentReject("t", 0, offset, 0, text) for offset, text in enumerate(reasons))
    counted = [(n, last.reason[:33], last.offset) for n, last in causes.most_common()]
    assert counted[:3] == [
        (402, "other causes", 531),
        (30, "time … is not ISO 8601 (2026-09-2", 29),
        (2, "the JSON is cut off after … bytes", 31),
    ]
    assert len(counted) == 101


def waits(total_seconds, **counts):
    cells = np.zeros(len(m.BUCKET_SECONDS) + 2)
    for bound, count in counts.items():
        cells[m.BUCKET_SECONDS.index(int(bound.removeprefix("within_")))] = count
    cells[-1] = total_seconds
    return cells


def test_further_labels_are_summed_and_the_busiest_queues_are_listed():
    idle = {("c", f"idle-{n:03}", "", "failed"): 9 for n in range(120)}
    status = job_figures(
        {
            m.RECORDS: {},
            m.JOBS: {("c", "q", "ann", "queued"): 2, ("c", "q", "bo", "queued"): 3},
            m.JOBS_FINISHED: idle,
            m.OLDEST_QUEUED: {("c", "q", "ann"): 70.0, ("c", "q", "bo"): 7.0},
            m.JOB_WAIT: {
                ("c", "q", "ann"): waits(40, within_5=10),
                ("c", "q", "bo"): waits(2960, within_300=9, within_600=1),
            },
        }
    )
    assert status["jobs"] == {"queued": 5, "failed": 1080}
    assert (len(status["queues"]), status["queues_left_out"]) == (100, 21)
    *_, unstarted, busy = status["queues"]
    assert (busy["jobs"], busy["oldest_queued_seconds"]) == ({"queued": 5}, 70)
    assert (busy["waits"]["mean_seconds"], unstarted["waits"]["mean_seconds"]) == (150, None)
    counts = busy["waits"]["by_bucket"]
    shown = [figures.percentile(counts, m.BUCKET_SECONDS, percent) for percent in (50, 95, 96)]
    assert shown == ["≤ 5s", "≤ 5m", "≤ 10m"]
    bars = [bar for bar in figures.wait_bars(counts, m.BUCKET_SECONDS) if bar[1]]
    assert bars == [("≤ 5s", 10), ("≤ 5m", 9), ("≤ 30m", 1)]


async def test_throughput_is_sampled_unwatched_and_problems_stay_text(monkeypatch):
    recorder, clock = Recorder((), 100, 60), SimpleNamespace(monotonic=lambda: 0, time=lambda: 0)
    monkeypatch.setattr(live_status, "time", clock)
    replica = SimpleNamespace(
        partitions=[], group="g", notices=list, problems=lambda: ["Kafka: <b>down"]
    )
    monkeypatch.setattr(live_status, "_STEP_SECONDS", 0)
    async with live_status.watching(replica, recorder, {}, deque()) as read:
        for second, records in enumerate([7, 50, 0, 15]):
            recorder.count(m.RECORDS, "accepted", by=records)
            clock.monotonic = lambda second=second: 5 * second
            await asyncio.sleep(0)
    status = await read()
    assert status["throughput"]["records_per_second"] == [None] * 57 + [10, 0, 3]
    page = LivePage().render(status)
    assert "Not ready" in page
    assert "Kafka: &lt;b&gt;down" in page


def test_durations():
    given = (None, -3, 0.1, 59.6, 61, 3600, 7500, 90_000)
    shown = ["-", "0s", "0.1s", "1m", "1m 01s", "1h", "2h 05m", "1d 01h"]
    assert [figures.duration(seconds) for seconds in given] == shown
