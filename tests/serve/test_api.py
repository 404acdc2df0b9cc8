import json
from http.client import IncompleteRead
from urllib.parse import quote

import pytest

from stream_svc.errors import ServiceError
from stream_svc.query.named_queries import NAMED
from stream_svc.serve import api
from tests.query.lakes import HOSTILE, NOW, command, rows
from tests.serve.sites import serving
from tests.support.commands import metric


def test_every_named_query_gives_the_rows_of_the_command(site, story, site_file):
    for name in NAMED:
        flags = "--now", NOW, "--site", site_file
        assert site.json(f"/api/{name}")["rows"] == rows(story, name, *flags) != []


def test_parameters_mean_what_the_flags_do_and_pages_make_up_the_whole(site):
    path = "/api/usage?from=2026-10&by=owner&by=queue&account=physics&account=biology&limit=1"
    pages = [[(r["owner"], r["cpu_hours"], r["cost"]) for r in page] for page in site.pages(path)]
    assert pages == [[("bob", 52, 46)], [("ann", 10, 5)]]
    assert [row["cost"] for row in site.csv("/api/usage?from=2026-10&output=csv")] == [
        "46.0",
        "5.0",
    ]


def test_jobs_come_in_pages_or_in_one_csv(site, monkeypatch):
    everything = site.job_ids()
    assert len(everything) == 8
    assert [row["job_id"] for page in site.pages("/api/jobs?limit=3") for row in page] == everything
    assert site.job_ids("owner=ann&state=ended&queue=") == ["crash", "across", "paused"]
    monkeypatch.setattr(api, "ROWS_AT_ONCE", 3)
    assert [row["job_id"] for row in site.csv("/api/jobs?output=csv")] == everything
    assert site.text("/api/jobs?output=csv&owner=nobody").startswith("cluster,job_id,")


def test_a_csv_that_fails_halfway_does_not_pass_for_a_whole_one(site, monkeypatch):
    def first_only(scope, asked, limit, after, real=api.page_of_jobs):
        if after:
            raise ServiceError("the store is down")
        return real(scope, asked, 2)

    monkeypatch.setattr(api, "page_of_jobs", first_only)
    with pytest.raises((IncompleteRead, ConnectionError)):
        site.ask("/api/jobs?output=csv")


def test_one_job_is_as_the_command_gives_it(site, story):
    [job] = json.loads(
        command("job", "going", "--lake", story, "--now", NOW, "--output", "json").stdout
    )
    assert site.json("/api/jobs/c/going") == job | {"earlier": []}
    assert site.json("/api/jobs/c/12_3")["job"]["job_id"] == "across"


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("jobs?onwer=ann", 400, "did you mean owner?"),
        ("jobs?state=runing", 400, "did you mean running?"),
        ("jobs?limit=0", 400, "limit: it must be greater than 0"),
        ("jobs?after=W10", 400, "the page before"),
        ("usage?after=-1", 400, "the page before"),
        ("usage?from=2026-13", 400, "from: '2026-13' is not a month"),
        ("usage?from=2026&from=2025", 400, "from is given 2 times"),
        ("usage?from=2026&to=2025", 400, "from must not be later than to"),
        ("usage?by=1);--", 400, "by: cannot group by"),
        ("usage?lake=/tmp", 400, "no parameter 'lake'"),
        ("waiting?from=2026", 400, "no parameter 'from'"),
        ("FROM%20jobs", 404, "no named query"),
        ("jobs/other/going", 404, "no job 'going'"),
        ("jobs/c", 404, "nothing at this address"),
    ],
)
def test_a_wrong_request_is_explained(site, path, status, message):
    answered, text = site.ask(f"/api/{path}")
    assert answered == status
    assert message in json.loads(text)["error"]


def test_an_answer_that_is_too_large_to_hold_is_refused_not_cut(site, monkeypatch):
    monkeypatch.setattr(api, "MOST_ROWS", 2)
    status, text = site.ask("/api/usage?by=job_id&output=csv")
    assert (status, "more than 2 rows" in text) == (400, True)


def test_it_only_reads(site):
    assert site.ask("/api/jobs", method="POST")[0] == 405


def test_metrics_are_of_the_whole_lake(site):
    text = site.text("/metrics")
    assert metric(text, "lake_cpu_hours", account="physics", queue="short", cluster="c") == 23
    assert metric(text, "lake_gpu_hours", account="physics") is None
    assert metric(text, "lake_cost") == 57.5
    assert (metric(text, "lake_jobs"), metric(text, "lake_jobs", state="failed")) == (8, 2)


def test_any_text_can_be_asked_for_and_stays_text(hostile):
    with serving(hostile) as site:
        for text in HOSTILE:
            assert site.job_ids(f"owner={quote(text)}&name={quote(text)}&state=ended") == [text]
            assert site.json(f"/api/jobs/c/{quote(text, safe='')}")["job"]["owner"] == text
        assert site.job_ids("owner=%00&name=%ff%00") == []
        assert "'=1+1" in [row["owner"] for row in site.csv("/api/jobs?output=csv")]


def test_the_page_of_waits_shows_the_grouping_that_was_chosen(site):
    by_queue, by_size = site.text("/waits"), site.text("/waits?by=queue&by=size")
    assert ["By queue and size" in page for page in (by_queue, by_size)] == [False, True]
    assert 'href="./waits?by=queue&amp;by=size"' in by_queue
    assert site.ask("/waits?by=owner")[0] == 400
