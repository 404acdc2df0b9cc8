import json
import random

from pytest import approx

from stream_svc.query import command as answers
from tests.query.lakes import NOW, command, ingest, life


def jobs(lake, *flags):
    return json.loads(
        command("jobs", "--lake", lake, "--now", NOW, "--output", "json", *flags).stdout
    )


def ids(lake, *flags):
    return [job["job_id"] for job in jobs(lake, *flags)]


def test_open_and_ended_jobs_are_listed_newest_first_and_count_up_to_now(story):
    held, going, queued, *ended = jobs(story)
    assert [job["job_id"] for job in ended] == ["dropped", "crash", "unlucky", "across", "paused"]
    assert (held["state"], held["wait_seconds"], held["cpu_hours"]) == ("held", 4 * 3600, None)
    assert (going["wait_seconds"], going["run_seconds"], going["cpu_hours"]) == (10800, 10800, 24)
    assert (queued["ended_at"], ended[3]["cpu_percent"]) == (None, approx(75))


def test_filters(story):
    assert ids(story, "--state", "waiting", "--state", "Canceled") == [
        "on-hold",
        "queued",
        "dropped",
    ]
    assert ids(story, "--node", "n1", "--owner", "bob") == ["going", "unlucky"]
    assert ids(story, "--to", "2026-09") == ["across", "paused"]
    assert ids(story, "--from", "2026-10-01T03:30", "--to", "2026-10-01T04:00") == [
        "queued",
        "unlucky",
    ]


def test_a_table_says_what_it_leaves_out_and_when_open_jobs_may_be_stale(story):
    result = command("jobs", "--lake", story, "--limit", 2, "--now", "2026-10-05")
    assert [line.split()[1] for line in result.stdout.splitlines()[2:]] == ["on-hold", "going"]
    assert "These are the newest 2." in result.stderr
    assert "its 3 jobs may no longer be open" in result.stderr
    assert "Nothing was found" in command("jobs", "--lake", story, "--name", "x").stderr


def test_pages_give_each_job_once_and_in_order_however_long_jobs_last(lake, monkeypatch):
    rng = random.Random(1)
    submitted = {str(n): -24 * rng.randrange(12) for n in range(40)}
    ends = {
        n: [(at + rng.choice([0, 30, 200]), "failed")] * (int(n) % 5 > 0)
        for n, at in submitted.items()
    }
    ingest(lake, *(life(n, (at, "submitted"), *ends[n]) for n, at in submitted.items()))
    monkeypatch.setattr(answers, "ROWS_AT_ONCE", 9)
    in_order = sorted(submitted, key=lambda n: (submitted[n], int(n)), reverse=True)
    assert ids(lake) == in_order
    assert ids(lake, "--limit", 10) == in_order[:10]
