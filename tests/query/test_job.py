import asyncio
import json

import pytest

from stream_svc.errors import ServiceError
from stream_svc.lake.opening import open_lake, patient_store
from tests.query.lakes import HOSTILE, NOW, at, command, ingest, life
from tests.support.commands import cli
from tests.support.corrections import consume
from tests.support.events import T0, event


def shown(lake, job_id, *flags):
    text = command("job", "--lake", lake, "--now", NOW, *flags, "--", job_id).stdout
    return [" ".join(line.split()) for line in text.splitlines()]


def found(lake, job_id, *flags):
    return json.loads(command("job", job_id, "--lake", lake, "--output", "json", *flags).stdout)


def test_an_ended_job_shows_where_its_time_went_and_each_run(story):
    lines = shown(story, "unlucky")
    assert lines[0] == "Job unlucky on c: failed (oom, exit code 137)"
    assert {
        "requested 8 CPUs, 2 GPUs",
        "░" * 10 + "█" * 10 + "░" * 10 + "█" * 5 + "░" * 5 + "█" * 20 + " 6h 00m",
        "░ queued 2h 30m 42%",
        "█ running 3h 30m 58%",
        "2026-10-01 03:30:00 +30m 00s requeued node_failure",
        "3 2026-10-01 04:00:00 2h 00m 16.00 4.00 n2 and 1 more failed (oom, exit code 137)",
        "all 3h 30m 28.00 7.00",
    } <= set(lines)


def test_a_display_id_finds_the_job_and_its_efficiency(story):
    lines = shown(story, "12_3", "--timezone", "Asia/Kolkata")
    assert lines[0] == "Job across (12_3) on c: succeeded"
    assert "2026-10-01 01:30:00 submitted" in lines
    assert [line.split(" ", 2)[2] for line in lines[-3:]] == [
        "75% 12.00 of 16.00 CPU hours",
        "25% 2 GiB of 8 GiB, at its peak",
        "40% 4h 00m of 10h 00m",
    ]


def test_an_open_job_counts_up_to_now_and_has_its_open_tasks(story):
    assert {
        "Job going on c: running",
        "█ running 3h 00m 50%",
        "1 2026-10-01 07:00:00 3h 00m 24.00 3.00 n1 still open",
        "t1 2026-10-01 07:30:00 30m 00s 1 failed (exit code 3)",
        "t2 2026-10-01 08:00:00 - 1 running",
    } <= set(shown(story, "going"))


def test_a_reused_id_shows_each_job_with_its_own_events(lake):
    ingest(
        lake,
        life("7", (-99, "leased"), (-60, "running"), (-50, "failed"), (-49, "running")),
        life("7", (0, "submitted"), (1, "running"), (2, "submitted"), (3, "running")),
        life("7", (5, "cancelled"), cluster="other"),
    )
    assert [
        (one["job"]["state"], [event["time"] for event in one["events"]], len(one["runs"]))
        for one in found(lake, "7")
    ] == [
        ("failed", [at(-99), at(-60), at(-50), at(-49)], 1),
        ("lost", [at(0), at(1)], 1),
        ("cancelled", [at(5)], 0),
        ("running", [at(2), at(3)], 1),
    ]
    lines = shown(lake, "7", "--cluster", "c")
    assert lines[0] == "3 jobs have had this id. The oldest is first."
    assert "2026-09-28 23:00:00 running late: it changed nothing" in lines


def test_an_open_job_is_found_by_the_display_id_that_it_has_now(lake):
    def shown_as(text):
        return {"labels": {"a": "1", "display_id": text}}

    ingest(
        lake,
        life("0", (0, "submitted")),
        *(life(n, (0, "submitted", shown_as(f"1_{n}"))) for n in "123"),
        life("4", (0, "submitted", shown_as("4"))),
    )
    ingest(lake, life("2", (1, "running", shown_as("new"))), life("3", (1, "cancelled")))
    for text, job_id, state in (
        ("1_1", "1", "queued"),
        ("1", "1", "queued"),
        ("new", "2", "running"),
        ("1_3", "3", "cancelled"),
    ):
        (one,) = found(lake, text)
        assert (one["job"]["job_id"], one["job"]["state"]) == (job_id, state)
    with pytest.raises(ServiceError, match="there is no job"):
        found(lake, "1_2")
    assert shown(lake, "4")[0] == "Job 4 on c: queued"


def test_a_late_submission_that_was_heeded_is_not_said_to_change_nothing(lake):
    async def arrive(*events):
        store = patient_store((await open_lake(str(lake))).backend, 1)
        for one in events:
            await consume(store, 0, [one])

    day = 1_790_812_800 - T0
    asyncio.run(arrive(event("running", day + 3600), event("submitted", day, owner="ann")))
    assert {"owner ann", "2026-10-01 00:00:00 submitted late"} <= set(shown(lake, "1"))


def test_a_lost_task_of_an_open_job_is_not_also_shown_as_open(lake):
    steps = (0, "submitted"), (1, "running"), (2, "submitted")
    ingest(lake, life("1", (0, "running")), [one | {"task_id": "t"} for one in life("1", *steps)])
    assert [task["state"] for task in found(lake, "1")[0]["tasks"]] == ["lost", "queued"]


def test_many_tasks_are_cut_short_with_the_failed_ones_kept(lake):
    endings = ["succeeded"] * 50 + ["failed"] + ["succeeded"] * 49
    ingest(lake, *(life("1", (n, end), task_id=f"t{n}") for n, end in enumerate(endings)))
    lines = shown(lake, "1")
    assert lines[0] == "Job 1 on c: no event of its own"
    assert {"99 succeeded, 1 failed", "t50 - - 0 failed", "... 70 more; --all shows them"} <= set(
        lines
    )
    assert len(shown(lake, "1", "--all")) == len(lines) + 69


@pytest.mark.parametrize("text", HOSTILE)
def test_users_text_stays_text(text, hostile):
    printed = command("job", text, "--lake", hostile, color=True, env={"NO_COLOR": ""}).stdout
    assert "\x1b]" not in printed and "\x1b[2J" not in printed
    assert printed.replace("\x1b", "").replace("\n", "").isprintable()
    assert found(hostile, text)[0]["tasks"][0]["task_id"] == text


def test_an_unknown_id_exits_1(story):
    assert "there is no job '12_4'" in cli("job", "12_4", "--lake", story, status=1)
    with pytest.raises(ServiceError, match="in cluster 'other'"):
        shown(story, "going", "--cluster", "other")


def test_the_hour_that_comes_twice_keeps_its_order(lake):
    back = 24 * 24 + 1  # when Berlin's clocks go back
    ingest(lake, life("1", (back - 0.25, "running"), (back + 0.25, "succeeded")))
    lines = shown(lake, "1", "--timezone", "Europe/Berlin")
    place = lines.index("2026-10-25 02:45:00 running")
    assert lines[place + 1] == "2026-10-25 02:15:00 +30m 00s succeeded"
