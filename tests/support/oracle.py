"""The lifecycle, one event at a time, in plain Python. It shares no code with the engine.

Times are microseconds. An event is a dict of its non-null fields.
"""

import math
from collections import Counter
from dataclasses import dataclass, field

from tests.support.oracle_rules import (
    ENDED,
    IN_A_RUN,
    ON_A_NODE,
    STATE_AFTER,
    effect_of_a_snapshot,
    identity,
    is_sighting,
    job_of,
    mark_of,
    sort_key,
)

CARRIED = [
    "queue",
    "job_set",
    "owner",
    "account",
    "name",
    "priority_class",
    "cpu",
    "memory_bytes",
    "gpu",
    "ephemeral_storage_bytes",
    "num_nodes",
    "time_limit_seconds",
    "eligible_at",
    "gpu_type",
    "billing_units",
]
FLOPS = (2.74715, 4.98561, 8.52878)
MEMORY = (3560026112, 5506691072, 9640591360)
SECOND = 1_000_000


@dataclass
class Job:
    ids: dict
    heard: int
    state: str | None = None
    last: dict | None = None
    last_usage: dict | None = None
    seen_at: int = -1
    carried: dict = field(default_factory=dict)
    labels: dict = field(default_factory=dict)
    submitted_at: int | None = None
    started_at: int | None = None
    start_eligible_at: int | None = None
    micros_in: Counter = field(default_factory=Counter)
    run: dict | None = None
    runs: list = field(default_factory=list)
    gflops: list = field(default_factory=list)
    memory: list = field(default_factory=list)
    counters: dict = field(default_factory=dict)

    @property
    def is_open(self):
        return self.state not in ENDED

    @property
    def num_runs(self):
        return len(self.runs) + (self.run is not None)

    def note_eligibility(self, is_first_start=False):
        eligible = self.carried.get("eligible_at")
        is_wanted = self.start_eligible_at is None and None not in (eligible, self.started_at)
        if is_wanted and (is_first_start or eligible <= self.started_at):
            self.start_eligible_at = eligible


def total(values):
    result = None
    for value in values:
        if value is not None:
            result = (result or 0) + value
    return result


def divided(value, by):
    return None if value is None or not by else value / by


class Oracle:
    def __init__(self, window=5 * SECOND, dedup=3600 * SECOND, lost_after=30 * 86400 * SECOND):
        self.window, self.dedup, self.lost_after = window, dedup, lost_after
        self.clock = 0
        self.buffered = []
        self.earliest_stamp = math.inf  # spares a large test from sorting at every arrival
        self.last_arrivals = {}
        self.jobs = {}
        self.task_ids = {}
        self.duplicates = 0
        self.tables = {"events": [], "runs": [], "jobs": [], "tasks": []}

    @classmethod
    def of_one_arrival(cls, events):
        oracle = cls()
        for event in events:
            oracle.arrive(event, 0)
        oracle.finish()
        return oracle

    def arrive(self, event, stamp):
        self.clock = max(self.clock, stamp)
        self._release(lambda stamp: stamp + self.window <= self.clock)
        earlier = self.last_arrivals.get(identity(event))
        self.last_arrivals[identity(event)] = self.clock
        if earlier is not None and self.clock - earlier <= self.dedup:
            if not is_sighting(event):
                self.duplicates += 1
                return
            event = event | {"is_echo": True}
        self.buffered.append((event, stamp, self.clock))
        self.earliest_stamp = min(self.earliest_stamp, stamp)
        self._release(lambda stamp: stamp + self.window <= self.clock)

    def finish(self):
        self._release(lambda stamp: True)
        for job in sorted(self.jobs.values(), key=lambda j: (j.heard, "task_id" not in j.ids)):
            self._lose_if_silent(job, self.clock)

    def open_jobs(self):
        return [job for job in self.jobs.values() if job.is_open and "task_id" not in job.ids]

    def _release(self, is_due):
        if not is_due(self.earliest_stamp):
            return
        ordered = sorted(self.buffered, key=lambda one: sort_key(one[0]))
        last_due = {job_of(e): at for at, (e, stamp, _) in enumerate(ordered) if is_due(stamp)}
        going = [one for at, one in enumerate(ordered) if at <= last_due.get(job_of(one[0]), -1)]
        gone = set(map(id, going))
        self.buffered = [one for one in self.buffered if id(one) not in gone]
        self.earliest_stamp = min((stamp for _, stamp, _ in self.buffered), default=math.inf)
        for event, _, arrival in going:
            self._apply(event, arrival)

    def _apply(self, event, arrival):
        key = (*job_of(event), event.get("task_id"))
        parent, job = self.jobs.get((*job_of(event), None)), self.jobs.get(key)
        self._lose_if_silent(parent, arrival)
        self._lose_if_silent(job, arrival)
        if parent and parent.is_open and mark_of(event):
            parent.heard = arrival
        if job and not job.is_open and arrival - job.heard > self._memory_of(job):
            if "is_echo" in event:
                self.duplicates += 1
                return
            del self.jobs[key]
            job = None
        recent = (job.last, job.last_usage) if job and job.is_open else ()
        is_duplicate = "is_echo" in event or identity(event) in [identity(e) for e in recent if e]
        self.duplicates += is_duplicate
        if is_duplicate and not mark_of(event):
            return
        if job and (job.is_open or mark_of(event)):
            job.heard = arrival
        if parent and parent.is_open:
            parent.heard = arrival
        if is_duplicate:
            return

        if mark_of(event):
            self._snapshot(job, event, arrival)
            return
        if event["event"] == "usage":
            if job and job.is_open:
                job.last_usage = event
                self._absorb(job, event, is_sample=True)
                job.note_eligibility()
            self._event_row(job, event)
            return
        if job and event["event"] == "submitted":
            job, late = self._submitted_again(job, event, arrival)
        else:
            late = bool(job) and (not job.is_open or event["time"] < job.last["time"])
        if late:
            self._event_row(job, event, late=True)
            return
        self._move(job or self._begin(event, arrival), event, arrival)

    def _memory_of(self, job):
        by_a_snapshot = job.state != "lost" and mark_of(job.last)
        return max(self.dedup, self.lost_after) if by_a_snapshot else self.dedup

    def _begin(self, event, arrival):
        ids = {name: event[name] for name in ("cluster", "job_id", "task_id") if name in event}
        job = self.jobs[*job_of(event), event.get("task_id")] = Job(ids, arrival)
        self.task_ids.setdefault(job_of(event), {})[event.get("task_id")] = None
        return job

    def _snapshot(self, job, event, arrival):
        mark, time = mark_of(event), event["time"]
        if job and mark == "submitted_at":
            fills = job.is_open and job.submitted_at is None
            job, late = self._submitted_again(job, event, arrival)
            effect = "late" if fills else "nothing" if late else "begin"
        else:
            effect = effect_of_a_snapshot(job, event)
        if effect == "begin":
            job = self._begin(event, arrival)
        if job and is_sighting(event) and effect != "late":
            job.seen_at = max(job.seen_at, time)
        if effect == "sample":
            job.last_usage = event
            self._absorb(job, event, is_sample=True)
            job.note_eligibility()
        if effect in ("late", "nothing", "sample"):
            shown = event["event"] if effect == "late" else "usage"
            self._event_row(job, event, late=effect == "late", shown=shown)
            return
        if effect == "restart":
            self._count_time(job, time)
            self._end_run(job, {"event": "requeued", "time": time, "reason": "inferred"})
            job.state, job.last = "queued", job.last | {"left_at": time}
        if job.last:
            usual = {("suspended", "running"): "resumed", ("held", "queued"): "released"}
            name = "requeued" if mark == "queued" else event["event"]
            time = time if mark == "started_at" else max(time, job.last["time"])
            event = event | {"event": usual.get((job.state, mark), name), "as_sent": event}
        self._move(job, event | {"time": time}, arrival)

    def _submitted_again(self, job, event, arrival):
        if job.is_open and job.submitted_at is None:
            job.submitted_at = event["time"]
            job.carried = {name: event[name] for name in CARRIED if name in event} | job.carried
            job.labels = event.get("labels", {}) | job.labels
            job.note_eligibility()
            return job, True
        owners = {event.get("owner"), job.carried.get("owner")} - {None}
        if job.state in ("queued", "held") and len(owners) <= 1:
            return job, True
        if event["time"] <= job.last["time"]:
            return job, True
        if job.is_open:
            self._lose(job, arrival)
        return None, False

    def _move(self, job, event, arrival):
        name, time, previous = event["event"], event["time"], job.last
        if previous and time < previous["time"]:
            job.started_at = job.started_at and time
            job.run = job.run and job.run | {"leased_at": min(time, job.run["leased_at"])}
        elif name in ("leased", "starting", "running") and job.state in ON_A_NODE:
            self._end_run(job, {"event": "lost", "time": time})
        elif previous:
            self._count_time(job, time)
        job.state, job.last = STATE_AFTER.get(name, name), event
        if job.state in IN_A_RUN and job.run is None:
            job.run = {"leased_at": time, "micros_in": {}}
        if name == "submitted":
            job.submitted_at = time
        is_first_start = name == "running" and job.started_at is None
        if name == "running":
            job.run["started_at"] = time
            job.started_at = time if is_first_start else job.started_at
        self._absorb(job, event)
        job.note_eligibility(is_first_start)
        self._event_row(job, event, previous=previous)
        if job.run and job.state not in IN_A_RUN:
            self._end_run(job, event)
            if job.is_open and "native_state" in event.get("labels", {}):
                job.labels = {k: v for k, v in job.labels.items() if k != "native_state"}
        if not job.is_open:
            self._end(job, event, arrival)

    def _count_time(self, job, until):
        spent = until - job.last.get("left_at", job.last["time"])
        job.micros_in[job.state] += spent
        if job.run:
            job.run["micros_in"][job.state] = job.run["micros_in"].get(job.state, 0) + spent

    def _absorb(self, job, event, is_sample=False):
        job.carried |= {name: event[name] for name in CARRIED if name in event}
        job.labels = job.labels | event.get("labels", {})
        if "gflops" in event:
            job.gflops.append((event["gflops"], event.get("interval_seconds", 1)))
        if "memory_used_bytes" in event:
            job.memory.append((event["memory_used_bytes"], is_sample))
        for name, amount in event.get("counters", {}).items():
            job.counters[name] = job.counters.get(name, 0) + amount
        if job.run is None:
            return
        names = ["hosts", "worker"] + ["node"] * (event["event"] != "usage")
        job.run |= {name: event[name] for name in names if event.get(name)}
        if not job.runs or event["time"] >= job.run["leased_at"]:
            for column, name in [
                ("cpu_seconds_used", "cpu_seconds_used"),
                ("peak_memory_bytes", "memory_used_bytes"),
            ]:
                if name in event:
                    job.run[column] = max(job.run.get(column, 0), event[name])

    def _event_row(self, job, event, previous=None, late=False, shown=None):
        row = {"late": late}
        if job:
            names = ["hosts", "worker"] + ["node"] * (event["event"] != "usage")
            row |= job.carried | {name: (job.run or {}).get(name) for name in names}
            row |= {"state": job.state, "num_runs": job.num_runs}
            row["run_index"] = job.num_runs - 1 if job.num_runs else None
        row |= {name: value for name, value in event.items() if value not in ([], {})}
        row |= {"event": shown or event["event"], "time": row.pop("as_sent", event)["time"]}
        row["labels"] = (job.labels if job else {}) | event.get("labels", {})
        if previous:
            row["previous_event"] = previous["event"]
        if previous and event["time"] >= previous["time"]:
            row["seconds_since_last_event"] = (event["time"] - previous["time"]) / SECOND
        self._write("events", row)

    def _end_run(self, job, event):
        run, job.run = job.run, None
        micros_in = run.pop("micros_in")
        micros = None if event["event"] == "lost" else micros_in.get("running")
        seconds = divided(micros, SECOND)
        for resource in ("cpu", "gpu"):
            if seconds is not None and resource in job.carried:
                run[f"{resource}_hours"] = seconds * job.carried[resource] / 3600
        if "task_id" not in job.ids:
            row = job.ids | job.carried | run | self._ending(event)
            row |= {"labels": job.labels, "run_index": len(job.runs), "outcome": event["event"]}
            if (event["event"], event.get("reason")) == ("requeued", "resized"):
                row["outcome"] = "resized"
            row["run_seconds"] = seconds
            row["suspended_seconds"] = micros_in.get("suspended", 0) / SECOND
            self._write("runs", row)
        job.runs.append(run | {"micros": micros})

    def _end(self, job, event, arrival):
        job.heard = arrival
        row = job.ids | job.carried | self._ending(event)
        row |= {"labels": job.labels, "state": job.state, "num_runs": job.num_runs}
        row |= {"submitted_at": job.submitted_at, "started_at": job.started_at}
        if None not in (job.submitted_at, job.started_at) and job.started_at >= job.submitted_at:
            row["wait_seconds"] = (job.started_at - job.submitted_at) / SECOND
        row["eligible_wait_seconds"] = row.get("wait_seconds")
        if (job.start_eligible_at or -1) > (job.submitted_at or -1):
            row["eligible_wait_seconds"] = max(job.started_at - job.start_eligible_at, 0) / SECOND
        row["run_seconds"] = divided(total(run["micros"] for run in job.runs), SECOND)
        for state in ("queued", "held", "suspended"):
            row[f"{state}_seconds"] = job.micros_in[state] / SECOND
        for name in ("cpu_hours", "gpu_hours", "cpu_seconds_used"):
            row[name] = total(run.get(name) for run in job.runs)
        if job.runs:
            row |= {name: job.runs[-1].get(name) for name in ("node", "hosts")}
        row["peak_memory_bytes"] = max((used for used, _ in job.memory), default=None)
        sampled = [used for used, is_sample in job.memory if is_sample]
        row["avg_gflops"] = divided(
            total(rate * weight for rate, weight in job.gflops), total(w for _, w in job.gflops)
        )
        for quartile, flops, memory in zip((25, 50, 75), FLOPS, MEMORY, strict=True):
            slow = sum(rate < flops for rate, _ in job.gflops)
            row[f"flops_{quartile}"] = divided(100 * slow, len(job.gflops))
            small = sum(used < memory for used in sampled)
            row[f"mem_{quartile}"] = divided(100 * small, len(sampled))
        row["counters"] = job.counters or None
        self._write("tasks" if "task_id" in job.ids else "jobs", row)
        if "task_id" not in job.ids:
            for task_id in self.task_ids.get(job_of(job.ids), ()):
                if (task := self.jobs.get((*job_of(job.ids), task_id))) and task.is_open:
                    self._end_with_job(task, event["time"], arrival)

    def _end_with_job(self, task, time, arrival):
        self._lose_if_silent(task, arrival)
        if not task.is_open:
            return
        ending = {"event": "cancelled", "reason": "job_ended", "time": max(time, task.last["time"])}
        if time < task.last["time"] and task.state in ("running", "suspended"):
            self._end_run(task, ending | {"event": "lost"})
        self._count_time(task, ending["time"])
        task.state, task.last = "cancelled", ending
        if task.run:
            self._end_run(task, ending)
        self._end(task, ending, arrival)

    def _lose_if_silent(self, job, now):
        if job and job.is_open and now - job.heard >= self.lost_after:
            self._lose(job, job.heard + self.lost_after)

    def _lose(self, job, arrival):
        ending = {"event": "lost", "time": job.last["time"]}
        job.state = "lost"
        if job.run:
            self._end_run(job, ending)
        self._end(job, ending, arrival)

    @staticmethod
    def _ending(event):
        return {"ended_at": event["time"]} | {n: event.get(n) for n in ("reason", "exit_code")}

    def _write(self, table, row):
        self.tables[table].append({name: v for name, v in row.items() if v is not None})
