"""On what a real API server said. tests/live/kubernetes/capture.py has the objects' stories."""

import json

import pytest

from tests.support.mappings import decoded, events_of
from tests.support.scheduler_files import CAPTURES
from tests.unit.mappings.support import applied, columns, shipped

GIB = 2**30
SHOWN = ("name", "state", "reason", "exit_code", "cpu_hours")
LISTED_PODS = [
    ("retried-a", "failed", "error", 1, 1),
    ("retried-b", "succeeded", None, 0, 2),
    ("too-big", "failed", "oom", 137, 0.5),
]


def captured(name):
    [path] = (CAPTURES / "kubernetes").glob(f"{name}.*")
    return list(map(json.loads, path.read_text().splitlines()))


@pytest.mark.parametrize("live", [False, True])
def test_a_watch_of_pods(live):
    driver = applied("kubernetes", captured("pods-watch"), live=live)
    killed, *others = columns(driver, "jobs", *SHOWN)
    assert killed[:3] == ("killed", "cancelled", "cancelled")
    assert 3 <= round(killed[4] * 3600) < 10
    assert others == [
        *LISTED_PODS,
        ("trained", "succeeded", None, 0, 8.5),  # `unpack` beside the sidecar is the most
        ("withdrawn", "cancelled", "cancelled", None, None),
    ]
    [trained] = [job for job in driver.tables["jobs"] if job["name"] == "trained"]
    assert (trained["memory_bytes"], trained["gpu_hours"]) == (1.5 * GIB, 2)
    assert (trained["wait_seconds"], trained["node"], trained["account"]) == (600, "n1", "lab")
    assert driver.engine.state.open_count == 0
    assert not any(row["late"] for row in driver.tables["events"])


def test_a_list_and_its_objects_give_the_same():
    [pods] = captured("pods-list")
    objects = [pod | {"kind": "Pod"} for pod in pods["items"]]
    for records in ([pods], pods["items"], objects, [{"kind": "List", "items": objects}] * 2):
        assert columns(applied("kubernetes", records), "jobs", *SHOWN) == LISTED_PODS


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("form", ["watch", "list"])
def test_jobs_alone_are_sized_by_their_templates(form, live):
    driver = applied("kubernetes", captured(f"jobs-{form}"), live=live)
    assert columns(driver, "jobs", *SHOWN) == [
        ("retried", "succeeded", None, 0, pytest.approx(2 * 100 / 60)),
        ("wide", "failed", "timeout", None, 6),
    ]
    assert columns(driver, "jobs", "num_runs") == [(1,), (1,)]
    assert ("paused", "held") in columns(driver, "events", "name", "state")


@pytest.mark.parametrize("form", ["watch", "list"])
def test_a_job_and_its_pods_are_not_both_counted(form):
    driver = applied("kubernetes", captured(f"pods-{form}") + captured(f"jobs-{form}"))
    found = columns(driver, "jobs", "name", "job_set", "cpu_hours")
    assert [job for job in found if job[0].startswith("retried")] == [
        ("retried", None, 0),
        ("retried-a", "lab/retried", 1),
        ("retried-b", "lab/retried", 2),
    ]


def asking(cpu, **more):
    return {"resources": {"requests": {"cpu": cpu}}} | more


@pytest.mark.parametrize(
    ("spec", "cpu"),
    [
        ({"containers": [asking("1"), asking("250m"), {}]}, 1.25),
        ({"initContainers": [asking("3"), asking("2")]}, 3),
        ({"initContainers": [asking("500m", restartPolicy="Always")]}, 1.5),
        ({"initContainers": [asking("2"), asking("500m", restartPolicy="Always")]}, 2),
        ({"overhead": {"cpu": "250m"}}, 1.25),
        ({"overhead": {"cpu": "250m"}} | asking("8"), 8.25),
        ({"containers": [{"resources": {"limits": {"cpu": "6"}}}]}, 6),
        ({"containers": [{}]}, None),
    ],
)
def test_requests_are_summed_as_the_scheduler_does(spec, cpu):
    pod = captured("pods-list")[0]["items"][-1] | {"spec": {"containers": [asking("1")]} | spec}
    assert events_of(decoded(shipped("kubernetes"), [pod]))[0].get("cpu") == cpu


def test_other_objects_are_skipped():
    bookmark = {"type": "BOOKMARK", "object": {"kind": "Pod", "metadata": {"resourceVersion": "9"}}}
    error = {"type": "ERROR", "object": {"kind": "Status", "code": 410}}
    others = [bookmark, error, {"kind": "Node"}, {"kind": "PodList", "items": []}, None]
    assert decoded(shipped("kubernetes"), others).skipped == len(others)


def test_a_running_job_that_is_deleted_at_no_known_time_is_a_reject():
    running = next(e for e in captured("jobs-watch") if "startTime" in e["object"]["status"])
    found = decoded(shipped("kubernetes"), [running | {"type": "DELETED"}])
    assert "nothing says when" in found.rejects[0].reason
