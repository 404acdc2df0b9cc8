"""Records what a real API server says of Pods and Jobs: python -m tests.live.kubernetes.capture

No kubelet or controller runs, so this writes the statuses, and the server validates them.
"""

import json
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

from tests.testbed.kubernetes import api_server

OUT = Path(__file__).parents[2] / "data" / "captures" / "kubernetes"
PODS, JOBS = "/api/v1/namespaces/lab/pods", "/apis/batch/v1/namespaces/lab/jobs"


def container(name, cpu, memory="1Gi", **more):
    resources = {"requests": {"cpu": cpu, "memory": memory}}
    return {"name": name, "image": "work", "resources": resources} | more


def spec(*containers, **more):
    return {"restartPolicy": "Never", "containers": list(containers)} | more


class Object:
    def __init__(self, api, folder, name, spec, **metadata):
        self.api, self.path = api, f"{folder}/{name}"
        made = api.json(folder, {"metadata": {"name": name} | metadata, "spec": spec})["metadata"]
        self.created = datetime.fromisoformat(made["creationTimestamp"])
        self.reference = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": made["uid"]}

    def at(self, minutes):
        return f"{self.created + timedelta(minutes=minutes):%Y-%m-%dT%H:%M:%SZ}"

    def conditions(self, minutes, *types, **more):
        since = {"status": "True", "lastTransitionTime": self.at(minutes)}
        return [{"type": type_} | since | more for type_ in types]

    def report(self, **status):
        now = self.api.json(self.path)
        self.api.json(f"{self.path}/status", now | {"status": now["status"] | status}, "PUT")

    def run(self, start, end=None, code=0, reason="Completed"):
        name, started = self.path.rpartition("/")[2], self.at(start)
        binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": "n1"}}
        self.api.json(f"{self.path}/binding", binding)
        main = {"name": "main", "image": "work", "imageID": "", "ready": False, "restartCount": 0}
        self.report(startTime=started)
        running = main | {"state": {"running": {"startedAt": started}}}
        self.report(phase="Running", containerStatuses=[running])
        if end:
            exit = {"startedAt": started, "finishedAt": self.at(end), "exitCode": code}
            ended = main | {"state": {"terminated": exit | {"reason": reason}}}
            self.report(phase="Failed" if code else "Succeeded", containerStatuses=[ended])

    def delete(self):
        self.api.json(f"{self.path}?gracePeriodSeconds=0", method="DELETE")


def play(api):
    sidecar = container("proxy", "500m", "512Mi", restartPolicy="Always")
    gpu = {
        "name": "main",
        "image": "work",
        "resources": {"limits": {"cpu": 2, "nvidia.com/gpu": 1}},
    }
    init = [container("fetch", 4), sidecar, container("unpack", "3750m")]
    trained = Object(api, PODS, "trained", spec(gpu, container("log", "250m"), initContainers=init))
    trained.run(10, 130)
    trained.delete()
    Object(api, PODS, "too-big", spec(container("main", 1))).run(0, 30, 137, "OOMKilled")
    Object(api, PODS, "withdrawn", spec(container("main", 1))).delete()
    killed = Object(api, PODS, "killed", spec(container("main", 1)))
    killed.run(0)
    time.sleep(3)  # the server dates a deletion by its own clock
    killed.delete()

    template = {"spec": spec(container("main", 2))}
    job = Object(api, JOBS, "retried", {"template": template})
    job.report(startTime=job.at(0), active=1)
    for name, life in (("retried-a", (0, 30, 1, "Error")), ("retried-b", (40, 100))):
        Object(api, PODS, name, template["spec"], ownerReferences=[job.reference]).run(*life)
        job.report(failed=1)
    done = job.conditions(100, "SuccessCriteriaMet", "Complete")
    job.report(active=0, succeeded=1, completionTime=job.at(100), conditions=done)
    wide = Object(api, JOBS, "wide", {"template": template, "parallelism": 5, "completions": 3})
    wide.report(startTime=wide.at(0), active=3)
    late = wide.conditions(60, "FailureTarget", "Failed", reason="DeadlineExceeded")
    wide.report(active=0, failed=3, conditions=late)
    Object(api, JOBS, "paused", {"template": template, "suspend": True})


def compact(document):
    """Without the record of who set each field, which is most of an object."""
    plain = json.loads(document, object_hook=lambda o: {k: o[k] for k in o if k != "managedFields"})
    return json.dumps(plain, separators=(",", ":")) + "\n"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, api_server(Path(folder)) as api:
        api.json("/api/v1/namespaces", {"metadata": {"name": "lab"}})
        api.json("/api/v1/namespaces/lab/serviceaccounts", {"metadata": {"name": "default"}})
        since = api.json(PODS)["metadata"]["resourceVersion"]
        play(api)
        for name, path in (("pods", PODS), ("jobs", JOBS)):
            _, watched = api.call(f"{path}?watch=1&resourceVersion={since}&timeoutSeconds=2")
            (OUT / f"{name}-watch.jsonl").write_text("".join(map(compact, watched.splitlines())))
            (OUT / f"{name}-list.json").write_text(compact(api.call(path)[1]))
        print("Recorded from Kubernetes", api.json("/version")["gitVersion"])
