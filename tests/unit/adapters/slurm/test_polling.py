"""Polling a scripted Slurm. tests/live/slurm does the same with the real one."""

from io import BufferedReader, BytesIO

import pytest

from stream_svc.adapters.chunks import joined
from stream_svc.adapters.kit.base import Command, Options, Piece
from stream_svc.adapters.slurm import commands
from stream_svc.adapters.translator import Translator
from stream_svc.model.auxiliary import Slot
from tests.support.rows import SOURCE, plain_rows
from tests.support.scheduler_files import Feed
from tests.support.slurm import SECOND, T0, message, run, sacct, timeline

NODE = ["n1", "mixed*", "4/4/0/8", "1000", "200", "gpu:a100:4(S:0-1)", "gpu:a100:1(IDX:0)"]


def listing(*rows):
    return "".join("\x1f".join(row) + "\x1e\n" for row in rows).encode()


def queued(state="PENDING", submit=0, start=None, end=None, **fields):
    usual = {"State": state, "Restarts": "0", "Priority": "5", "Elapsed": "0:00", "ExitCode": "0"}
    row = run(1, submit, start, end, NodeList="n1" if start else "") | usual | fields
    return [row.get(name, "") for name in commands._SQUEUE_COLUMNS.values()]


class Forwarder(Feed):
    """It is restarted from its saved state for every round."""

    def __init__(self, storage="slurmdbd"):
        super().__init__()
        self.config = f"AccountingStorageType = accounting_storage/{storage}\nClusterName = c\n"

    def round(self, now, *queue, jobcomp=(), accounting=()):
        translator = Translator(Options(), None, self.saved)
        adapter, items = translator.adapter("slurm-jobcomp"), []
        for record in jobcomp:
            stream = BufferedReader(BytesIO(record))
            items += adapter.read(Piece("slurm-jobcomp", "topic", stream, 0, is_message=True))
        self.wanted_poll, self.asked = adapter.wants_poll, []
        answers = {"scontrol": self.config.encode(), "sinfo": listing(NODE, NODE)}
        answers |= {"squeue": listing(*queue), "sacct": sacct(*accounting)}
        steps, output = adapter.poll((T0 + now) * SECOND), None
        with pytest.raises(StopIteration):
            while True:
                step, output = steps.send(output), None
                if isinstance(step, Command):
                    output = answers[step.arguments[0]]
                    self.asked += step.arguments[-1:] * (step.arguments[0] == "sacct")
                else:
                    items.append(step)
        read = joined(translator.chunks([*items, *translator.flush()], 0))
        assert not len(read.rejects)
        self.saved, [self.snapshot] = translator.save(), [one.value for one in read.auxiliary]
        self.events += (new := plain_rows(read.events, SOURCE))
        return timeline(new)


def test_with_jobcomp_each_event_is_sent_once_and_in_order():
    feed, running = Forwarder(), queued("RUNNING", start=50, Eligible=str(T0 + 45), Elapsed="0:10")
    assert feed.round(5, queued()) == [("submitted", 0)]
    assert feed.round(20, queued(Priority="0")) == [("held", 5)]
    assert feed.round(30, queued(Priority="0")) == []
    assert feed.round(60, running) == [("released", 45), ("running", 50)]
    ended = queued("COMPLETED", start=50, end=70)
    assert feed.round(75, ended) == []
    assert feed.round(80, ended, jobcomp=[message(start=50)]) == [("succeeded", 70)]
    assert feed.round(200, ended) + feed.round(400) + feed.asked == []


def test_a_second_run_waits_for_the_record_of_the_first():
    feed = Forwarder()
    feed.round(20, queued("RUNNING", start=10, Elapsed="0:10"))
    again = queued("RUNNING", 72, 80, Restarts="1", Elapsed="0:15")
    assert feed.round(90, again) == []
    assert feed.round(92, again, jobcomp=[message(state="PENDING")]) == [("requeued", 70)]
    assert feed.round(95, again) == [("running", 80)]


def test_the_queue_shows_whether_a_failed_nodes_job_goes_on():
    for queue, event in [
        (queued(submit=70, Restarts="1"), "requeued"),
        (queued("NODE_FAIL", 0, 10, 70), "failed"),
    ]:
        feed = Forwarder()
        feed.round(10, queued("RUNNING", start=10))
        assert feed.round(71, queue, jobcomp=[message(state="NODE_FAIL")]) == [(event, 70)]
        assert feed.wanted_poll


def test_alone_it_asks_sacct_until_it_answers():
    feed = Forwarder()
    feed.round(10, queued("RUNNING", start=10))
    assert feed.round(80) + feed.asked == []
    assert feed.round(90, accounting=[run(end=None, State="RUNNING")]) == []
    assert feed.asked == ["--jobs=1"]
    older_use = run(1, -9000, -8000, -7000)
    assert feed.round(100, accounting=[older_use, run()]) == [("succeeded", 70)]
    assert feed.round(110, jobcomp=[message()]) + feed.asked == []


def test_after_an_outage_it_asks_for_all_that_ended():
    feed = Forwarder()
    feed.round(-5)
    assert len(feed.round(1000, accounting=[run(1), run(2)])) == 6
    assert feed.asked[0].startswith("--state=")


def test_with_no_accounting_the_queue_gives_the_ending():
    feed, ended = Forwarder("none"), queued("FAILED", 0, 10, 70, ExitCode="768", Elapsed="1:00")
    assert feed.round(-5, queued("COMPLETED", -90, -80, -70, JobIDRaw="9")) == []
    feed.round(75, ended)
    feed.round(90, ended)
    assert [(job["exit_code"], job["run_seconds"]) for job in feed.jobs.values()] == [(3, 60)]
    assert not feed.asked


def test_suspensions_seen_and_unseen_leave_the_right_run_time():
    feed = Forwarder()
    for now, state, used in [
        (20, "RUNNING", 10),
        (40, "SUSPENDED", 15),
        (60, "RUNNING", 20),
        (90, "RUNNING", 40),
    ]:
        feed.round(now, queued(state, start=10, Elapsed=f"0:{used}"))
    feed.round(101, jobcomp=[message(end=100)])
    assert (feed.jobs["1"]["run_seconds"], feed.jobs["1"]["suspended_seconds"]) == (50, 40)


def test_an_odd_value_in_the_queue_costs_only_its_field():
    feed, odd = Forwarder(), {"Restarts": "N/A", "Elapsed": "INVALID", "Timelimit": "?"}
    assert feed.round(50, queued("RUNNING", start=10, **odd)) == [("submitted", 0), ("running", 10)]


def test_a_time_limit_that_is_extended_is_sent_once():
    feed = Forwarder()

    def poll(now, limit):
        return feed.round(
            now, queued("RUNNING", start=10, Elapsed=f"0:{now - 10}", Timelimit=limit)
        )

    assert poll(20, "1:00:00") + poll(30, "1:00:00") == [("submitted", 0), ("running", 10)]
    assert poll(40, "2-00:00:00") + poll(50, "2-00:00:00") == [("usage", 30)]
    assert feed.table("events")[-1]["time_limit_seconds"] == 2 * 86400


def test_a_waiting_array_is_relabelled_as_it_shrinks():
    feed = Forwarder()
    for now, shown in enumerate(["1_[1-9]", "1_[4-9]", "1_[4-9]", "1_9"]):
        feed.round(now, queued(JobID=shown))
    assert [row["labels"]["display_id"] for row in feed.table("events") if not row["late"]] == [
        "1_[1-9]",
        "1_[4-9]",
        "1_9",
    ]


def test_a_snapshot_has_each_node_once_and_counts_array_elements():
    feed = Forwarder()
    array = queued(JobID="2_[1-9:2,12%4]", JobIDRaw="2", JobName="a|b\nc")
    feed.round(5, queued(Priority="0"), array, queued("NEW_STATE", JobIDRaw="3"), ["junk"])
    assert feed.snapshot.jobs == {"idle": 6, "running": 0, "held": 1, "suspended": 0}
    memory = {"memory_bytes": 1000 * 2**20, "memory_used_bytes": 200 * 2**20}
    assert feed.snapshot.slots == [
        Slot(name="n1", node="n1", activity="mixed", cpu=8, cpu_used=4, gpu=4, gpu_used=1, **memory)
    ]
    assert feed.events[-1]["name"] == "a|b\nc"
