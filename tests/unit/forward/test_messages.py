import json

from stream_svc.forward import messages
from stream_svc.forward.messages import JobKeys
from tests.support.events import event


def test_a_job_keeps_its_key_through_restarts_until_its_id_is_used_again():
    saved, keys = None, []
    for one in [
        event("submitted", job_set="a"),
        event("failed", job_set="ignored"),
        event("usage"),
        event("submitted", job_set="b"),
        event("failed", task_id="1"),
        event("running"),
    ]:
        job_keys = JobKeys("job_set", saved)
        keys += [message.key for message in job_keys.messages([one])]
        saved = json.loads(json.dumps(job_keys.save()))
    assert keys == [b"c/a"] * 3 + [b"c/b"] * 3


def test_ended_jobs_do_not_push_open_ones_out_of_the_saved_keys(monkeypatch):
    monkeypatch.setattr(messages, "MAX_OPEN_JOBS", 2)
    monkeypatch.setattr(messages, "MAX_ENDED_JOBS", 2)
    job_keys = JobKeys("job_set")
    job_keys.messages([event("submitted", 0, job, job_set="s") for job in "abc"])
    job_keys.messages([event("failed", 0, str(n), job_set="s") for n in range(9)])
    assert {kind: list(jobs) for kind, jobs in job_keys.save().items()} == {
        "open": ["c/b", "c/c"],
        "ended": ["c/7", "c/8"],
    }
