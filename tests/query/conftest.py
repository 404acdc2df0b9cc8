import pytest

from tests.query.lakes import GIB, at, hostile_lake, ingest, life

ANN = {"owner": "ann", "account": "physics"}
BOB = {"owner": "bob", "account": "biology"}


@pytest.fixture(scope="session")
def story(tmp_path_factory):
    """Few enough jobs to add up on paper. Hour 0 begins October, and it is now hour 10."""
    short, gpu = {"queue": "short"}, {"queue": "gpu"}
    n1, n2, both = {"node": "n1"}, {"node": "n2"}, {"node": "n2", "hosts": ["n2", "n1"]}
    oom = {"reason": "oom", "exit_code": 137}
    used = {"cpu_seconds_used": 12 * 3600, "memory_used_bytes": 2 * GIB}
    asked = {"memory_bytes": 8 * GIB, "time_limit_seconds": 10 * 3600, "num_nodes": 1}
    slots = [{"name": "n1", "cpu": 16, "cpu_used": 8, "gpu": 4}, {"name": "n2", "cpu": 16}]
    jobs = [
        life(
            "across",
            *((-4, "submitted"), (-3, "running", n1), (1, "succeeded", used)),
            **ANN | short | asked | {"cpu": 4, "job_set": "s", "labels": {"display_id": "12_3"}},
        ),
        life(
            "paused",
            *((-5, "submitted"), (-2, "running", n2), (-1.5, "suspended"), (0.5, "resumed")),
            (3, "succeeded"),
            **ANN | short | {"cpu": 2, "job_set": "s"},
        ),
        life(
            "unlucky",
            *((0, "submitted"), (1, "running", n2), (2, "preempted"), (3, "running", n2)),
            *((3.5, "requeued", {"reason": "node_failure"}), (4, "running", both)),
            (6, "failed", oom),
            **BOB | gpu | {"cpu": 8, "gpu": 2},
        ),
        life(
            "crash",
            *((1, "submitted"), (1.5, "running", n1), (2, "failed", oom), (1.75, "usage")),
            **ANN | short | {"cpu": 2, "job_set": "s"},
        ),
        life("going", (4, "submitted"), (7, "running", n1), **BOB | gpu | {"cpu": 8, "gpu": 1}),
        life("going", (7.5, "running"), task_id="t1")
        + life("going", (8, "failed", {"task_id": "t1", "exit_code": 3}))
        + life("going", (8, "running"), task_id="t2"),
        life("queued", (2, "submitted"), **ANN | short | {"cpu": 1, "job_set": "s"}),
        life("on-hold", (6, "submitted"), (7, "held"), **BOB | short | {"cpu": 3}),
        life("dropped", (1, "submitted"), (2, "cancelled"), **BOB | gpu | {"cpu": 8}),
        [
            {
                "kind": "job_set",
                "time": at(-6),
                "cluster": "c",
                "job_set": "s",
                "deadline_at": at(24),
            }
        ],
        [{"kind": "pool", "time": at(1.5), "cluster": "c", "slots": slots}],
    ]
    return ingest(tmp_path_factory.mktemp("story"), *jobs)


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    return hostile_lake(tmp_path_factory.mktemp("hostile"))
