"""Real Slurm through `forward`, Kafka and `run`, compared with sacct. Start it with `run`."""

import json
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from stream_svc.adapters.slurm import commands
from stream_svc.adapters.slurm.sacct import FORMAT
from tests.live.slurm.cluster import Cluster, call, wait_until
from tests.support.commands import COMMAND, cli, run_until_idle
from tests.support.rows import lake_rows
from tests.testbed.process import Process
from tests.testbed.servers import Kafka

POLL_SECONDS = 2
SECOND = 1_000_000
STATES = {"COMPLETED": "succeeded", "FAILED": "failed", "CANCELLED": "cancelled"}
JOBS = f"--jobs={','.join(map(str, range(1, 99)))}"
SACCT = ("env", "SLURM_TIME_FORMAT=%s", "sacct", "--allusers", "--duplicates", JOBS)


class PatientKafka(Kafka):
    def wait_for(self, condition, what, timeout=400):
        return super().wait_for(condition, what, timeout)


def accounting():
    """What each job's row should hold, worked out from sacct alone."""
    columns = "--format=JobIDRaw,JobID,State,Submit,Start,End,ElapsedRaw,CPUTimeRAW,NodeList"
    rows = call(*SACCT, "-XnP", columns)
    jobs = {}
    for row in sorted((line.split("|") for line in rows.splitlines()), key=lambda row: row[3]):
        job_id, shown, state, submit, start, end, elapsed, cpu_seconds, nodes = row
        job = jobs.setdefault(job_id, {"submitted_at": int(submit) * SECOND, "num_runs": 0})
        job |= {"state": STATES.get(state.split()[0]), "ended_at": int(end) * SECOND}
        if nodes != "None assigned":
            job["id"] = shown
            job.setdefault("started_at", int(start) * SECOND)
            job["num_runs"] += 1
            job["run_seconds"] = job.get("run_seconds", 0) + int(elapsed)
            job["cpu_seconds"] = job.get("cpu_seconds", 0) + int(cpu_seconds)
    return jobs


def differences(lake, expected):
    rows = lake_rows(lake, "jobs")
    counts = Counter(row["job_id"] for row in rows)
    for job_id in counts.keys() | expected.keys():
        if counts[job_id] != (job_id in expected):
            yield f"job {job_id} has {counts[job_id]} rows"
    for row in rows:
        row["cpu_seconds"] = round(row.get("cpu_hours", 0) * 3600)
        # A polled resumption is placed by the forwarder's clock.
        slack = (
            {"run_seconds": 2, "cpu_seconds": 2 * row["cpu"]} if row["suspended_seconds"] else {}
        )
        for name, value in expected.get(row["job_id"], {}).items():
            found = row["labels"]["display_id"] if name == "id" else row.get(name)
            if found != value and not (name in slack and abs(found - value) <= slack[name]):
                yield f"job {row['job_id']} ({row['name']}): {name} is {found}, not {value}"
    yield from (f"rejected: {row['reason']}" for row in lake_rows(lake, "rejects"))


def last_poll(work, topic):
    saved = json.loads((work / f"{topic}.position").read_text())
    return saved["adapters"].get("adapter/slurm/", {}).get("last_poll", 0)


def main(work, plugin):
    (work / "kafka").mkdir()
    with ExitStack() as stack:
        kafka = stack.enter_context(PatientKafka(work / "kafka"))
        for topic in ("ends", "starts", "both", "poll"):
            kafka.create_topic(3, topic)
        cluster = Cluster(work, plugin, kafka.address)
        cluster.start()
        jobcomp = (
            work / "jobcomp.txt" if plugin == "filetxt" else f"kafka://{kafka.address}/ends,starts"
        )
        forwarders = {}
        for topic, sources in {"both": [jobcomp, "poll:slurm"], "poll": ["poll:slurm"]}.items():
            command = [*COMMAND, "forward", *sources, "--follow", "--brokers", kafka.address]
            command += [
                "--topic",
                topic,
                "--timezone",
                "Etc/GMT+6",
                "--poll-interval",
                f"{POLL_SECONDS}s",
            ]
            command += ["--position-file", work / f"{topic}.position", "--http", "127.0.0.1:0"]
            forwarders[topic] = stack.enter_context(Process(command, work / f"{topic}.log"))
        for topic, forwarder in forwarders.items():
            forwarder.wait_for(lambda t=topic: any(kafka.end_offsets(t)), "a first snapshot", 240)

        def kill_and_restart():
            for forwarder in forwarders.values():
                forwarder.kill()
                forwarder.start()

        def pause(seconds=1):
            """Until both forwarders have saved a poll that began this much later."""
            later = time.time() + seconds
            wait_until(lambda: all(last_poll(work, t) > later for t in forwarders), "a poll")

        cluster.run_jobs(pause, kill_and_restart)
        wait_until(lambda: not call(*SACCT, "-XnP", "--format=End").count("Unknown"), "slurmdbd")
        pause()
        pause(10 + POLL_SECONDS)  # polling gives slurmdbd 10 s before it asks
        ended = call(*commands.sacct(3600).arguments).count("|alice|alice|")
        (work / "sacct.psv").write_text(call(*SACCT, "-P", f"--format={FORMAT}") + "\n")
        # In 22.05, --json fails if the time format is set.
        (work / "sacct.json").write_text(call(*SACCT[2:], "--json") + "\n")
        for forwarder in forwarders.values():
            forwarder.kill()

        expected, failed = accounting(), False
        print(f"Slurm {cluster.version}, jobcomp/{plugin}: {len(expected)} jobs in sacct")
        print(f"After an outage, polling would find {ended} records.")
        for topic in forwarders:
            lake = work / f"lake-{topic}"
            run_until_idle(kafka, topic, lake)
            problems = list(differences(lake, expected))
            events = lake_rows(lake, "events")
            problems += [f"job {e['job_id']}: {e['event']} is late" for e in events if e["late"]]
            kinds, runs = Counter(row["event"] for row in events), len(lake_rows(lake, "runs"))
            cli("ingest", work / "sacct.psv", work / "sacct.json", "--lake", lake)
            problems += [f"after the import, {one}" for one in differences(lake, expected)]
            added = Counter(row["event"] for row in lake_rows(lake, "events")) - kinds
            if added.keys() - {"suspended"}:  # sacct tells a suspension by its length alone
                problems.append(f"importing the same history added {dict(added)}")
            polled = ("held", "released", "suspended", "resumed")
            problems += [f"no {kind} event" for kind in polled if not kinds[kind]]
            print(f"{topic}: {len(problems)} differences; {runs} runs; {dict(kinds)}")
            print(*problems, sep="\n")
            failed |= bool(problems)
    sys.exit(failed)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
