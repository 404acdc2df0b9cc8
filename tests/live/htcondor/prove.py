"""Real HTCondor through `forward`, Kafka and `run`, compared with `condor_history`.

Three forwarders watch one pool, each as a cluster of its own. Start this with `run`.
"""

import json
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from tests.live.htcondor.pool import SECRET, Pool, until
from tests.support.commands import Service, cli
from tests.support.forwarding import Follower
from tests.support.oracle import SECOND
from tests.support.rows import lake_rows
from tests.testbed.servers import Kafka

ZONE = "Etc/GMT+6"
LABELS = ["GlobalJobId", "JobUniverse", "CommittedTime", "LastRemoteHost", "IceProdTaskName"]


def main(work, captures_only):
    pool = Pool(work)
    pool.start_early_jobs()
    if captures_only:
        pool.run_the_rest()
        return 0
    # Like a rotation: the log that is followed knows nothing of the early jobs.
    older_log = pool.event_log.rename(work / "EventLog.before")
    pool.event_log.touch()
    pool.event_log.chmod(0o666)
    sources = {
        "log": [work / "jobs.log"],
        "poll": ["poll:htcondor"],
        "both": [pool.event_log, "poll:htcondor"],
    }
    lake = work / "lake"
    (work / "kafka").mkdir()
    with ExitStack() as running:
        kafka = running.enter_context(Kafka(work / "kafka"))
        topic = kafka.create_topic(partitions=2)
        service = running.enter_context(Service(kafka, topic, lake, work))
        forwarders = {}
        for cluster, given in sources.items():
            flags = ["--cluster", cluster, "--timezone", ZONE, "--poll-interval", "5s"]
            flags += ["--position-file", work / f"{cluster}.position", "--http", "127.0.0.1:0"]
            forwarder = Follower(kafka, topic, work, *given, *flags)
            forwarders[cluster] = running.enter_context(forwarder)

        def kill_and_restart():
            for forwarder in forwarders.values():
                forwarder.kill()
            for forwarder in forwarders.values():
                forwarder.start()

        pool.run_the_rest(midway=kill_and_restart)
        history = json.loads((work / "captures/condor_history.json").read_text())
        ads = {f"{ad['ClusterId']}.{ad['ProcId']}": ad for ad in history}
        # DAGMan's own job does not write to the jobs' log.
        counts = {"log": len(ads) - 1, "poll": len(ads), "both": len(ads)}
        until(lambda: len(lake_rows(lake, "jobs")) >= sum(counts.values()), "every job's end")
        for process in (*forwarders.values(), service):
            process.terminate()
        cli("verify", "--lake", lake)

    problems = list(_differences(lake, ads, counts))
    before = len(lake_rows(lake, "events"))
    files = [older_log, *(work / "captures").glob("condor_[hq]*"), pool.event_log]
    for cluster in ("poll", "both"):
        cli("ingest", *files, "--lake", lake, "--cluster", cluster, "--timezone", ZONE, "--strict")
    if added := len(lake_rows(lake, "events")) - before:
        problems.append(f"importing the pool's files afterwards added {added} events")
    print(*problems, sep="\n")
    print(f"{len(ads)} jobs in each of {len(counts)} feeds: {len(problems)} differences")
    return bool(problems)


def _differences(lake, ads, counts):
    tables = {name: lake_rows(lake, name) for name in ("events", "runs", "jobs", "slots")}
    if (found := Counter(job["cluster"] for job in tables["jobs"])) != counts:
        yield f"the jobs number {dict(found)}, not {counts}"
    for job in tables["jobs"]:
        for name, (ours, theirs, margin) in _compared(job, ads[job["job_id"]]).items():
            if ours != theirs and (
                None in (ours, theirs) or not margin or abs(ours - theirs) > margin
            ):
                yield f"{job['cluster']} {job['job_id']}: {name} is {ours}, not {theirs}"
    for row in tables["events"]:
        if row["late"]:
            yield f"{row['cluster']} {row['job_id']}: {row['event']} is late"
    for run in tables["runs"]:
        if run["outcome"] == "lost":
            yield f"{run['cluster']} {run['job_id']}: a run is lost"
    for cluster in ("poll", "both"):
        slots = [row for row in tables["slots"] if row["cluster"] == cluster]
        if {row["cpu"] for row in slots} != {1, 12} or not any(row["gpu_used"] for row in slots):
            yield f"{cluster}: the slots are not those of the pool"
    yield from (f"rejected: {row['reason']}" for row in lake_rows(lake, "rejects"))
    if SECRET in repr(tables) + repr([p.read_bytes() for p in lake.parent.glob("*.position")]):
        yield "a job's arguments or environment were stored"


def _compared(job, ad):
    """Ours, HTCondor's, and the margin between them."""
    is_removed = ad["JobStatus"] == 3
    code = 128 + ad["ExitSignal"] if ad["ExitBySignal"] else ad.get("ExitCode")
    state = "cancelled" if is_removed else "failed" if code else "succeeded"
    ran = ad["NumJobStarts"] > 0
    # HTCondor counts from the start of the shadow, a log from that of the program.
    setup = ad.get("JobCurrentStartExecutingDate", 0) - ad.get("JobCurrentStartDate", 0)
    margin = (max(setup, 0) + 2) * ad["NumJobStarts"] if job["cluster"] != "poll" else 1
    wall = job["run_seconds"] + job["suspended_seconds"] if "run_seconds" in job else None
    compared = {
        "state": (job["state"], state, 0),
        "exit_code": (job.get("exit_code"), None if is_removed else code, 0),
        "ended_at": (job["ended_at"] / SECOND, ad["EnteredCurrentStatus"], 2),
        "suspended_seconds": (job["suspended_seconds"], ad["CumulativeSuspensionTime"], 1),
        "num_runs": (job["num_runs"], ad["NumJobStarts"], 0),
        "wall time": (wall, ad["RemoteWallClockTime"] if ran else None, margin),
    }
    if "JobMaterializeLimit" not in ad:
        compared["submitted_at"] = (job["submitted_at"] / SECOND, ad["QDate"], 2)
    if job["cluster"] != "log":
        compared["owner"] = (job.get("owner"), ad["Owner"], 0)
        compared["cpu"] = (job.get("cpu"), ad["RequestCpus"], 0)
        compared["gpu"] = (job.get("gpu"), ad.get("RequestGPUs"), 0)
        for name in LABELS:
            compared[name] = (job["labels"].get(name), str(ad[name]) if name in ad else None, 0)
    return compared


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), "--captures-only" in sys.argv))
