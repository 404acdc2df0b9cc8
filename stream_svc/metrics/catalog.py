"""Every metric, once. The outputs and the docs come from here."""

import re
from dataclasses import dataclass
from typing import Literal

from stream_svc.errors import SettingsError

PREFIX = "stream_svc_"
OTHER = "_other"
RESULTS = ("accepted", "late", "duplicate", "rejected")
BUCKET_SECONDS = (
    *(0.1, 0.5, 1, 5, 15, 30, 60, 120, 300, 600, 1800),
    *(hours * 3600 for hours in (1, 2, 4, 8, 12)),
    *(days * 86400 for days in (1, 2, 4, 7, 14, 30)),
)
MetricType = Literal["counter", "gauge", "histogram"]
Output = Literal["prometheus", "graphite", "dogstatsd"]
JOB_LABELS = ("cluster", "queue")


@dataclass(frozen=True, eq=False)
class Metric:
    name: str
    kind: MetricType
    doc: str
    own_labels: tuple[str, ...] = ()
    per_job: bool = False
    """Whether `cluster`, `queue` and those of --metric-label come before its own labels."""
    free_labels: tuple[str, ...] = ()
    """Other labels that users' text fills. They too come before its own."""
    buckets: tuple[float, ...] = BUCKET_SECONDS
    prefix: str = PREFIX
    outputs: tuple[Output, ...] = ("prometheus", "graphite", "dogstatsd")

    @property
    def is_capped(self) -> bool:
        return self.per_job or bool(self.free_labels)

    def label_names(self, job_labels: tuple[str, ...]) -> tuple[str, ...]:
        return job_labels * self.per_job + self.free_labels + self.own_labels


CATALOG: list[Metric] = []


def _metric(name: str, kind: MetricType, doc: str, *labels: str, per_job: bool = False) -> Metric:
    CATALOG.append(Metric(name, kind, doc, labels, per_job))
    return CATALOG[-1]


def _of_jobs(name: str, kind: MetricType, doc: str, *labels: str) -> Metric:
    return _metric(name, kind, doc, *labels, per_job=True)


def _of_a_partition(name: str, doc: str) -> Metric:
    return _metric(name, "gauge", doc, "topic", "partition")


def _of_a_job_set(name: str, doc: str, *labels: str) -> Metric:
    return _metric(f"job_set_{name}", "gauge", doc, "cluster", "job_set", *labels)


def _of_a_pool(name: str, doc: str, *labels: str) -> Metric:
    return _metric(f"pool_{name}", "gauge", doc, "cluster", *labels)


RECORDS = _metric(
    "records_total",
    "counter",
    "Records read: accepted, late, duplicate, rejected, or skipped by a mapping.",
    "result",
)
EVENTS = _of_jobs("events_total", "counter", "Rows added to events, late ones included.", "event")
JOBS = _of_jobs("jobs", "gauge", "Open jobs.", "state")
OLDEST_QUEUED = _of_jobs(
    "oldest_queued_job_age_seconds", "gauge", "The longest that a queued job has now been queued."
)
JOBS_FINISHED = _of_jobs("jobs_finished_total", "counter", "Jobs that ended.", "state")
TASKS_FINISHED = _of_jobs("tasks_finished_total", "counter", "Tasks that ended.", "state")
JOB_WAIT = _of_jobs(
    "job_wait_seconds", "histogram", "Submission to first start, once both are known."
)
JOB_ELIGIBLE_WAIT = _of_jobs(
    "job_eligible_wait_seconds", "histogram", "The same, without the time before `eligible_at`."
)
JOB_RUN = _of_jobs("job_run_seconds", "histogram", "A job's time running, when it ends.")
TASK_RUN = _of_jobs("task_run_seconds", "histogram", "A task's time running, when it ends.")
STATE_SECONDS = _of_jobs(
    "state_seconds_total",
    "counter",
    "Time that jobs spent in a state, when they leave it.",
    "state",
)
RESOURCE_SECONDS = _of_jobs(
    "resource_seconds_total",
    "counter",
    "Allocation times run time, when a run ends: cpu in cores, gpu in GPUs, memory in bytes.",
    "resource",
    "outcome",
)

SET_JOBS = _of_a_job_set("jobs", "A declared set's jobs, open and ended.", "state")
SET_PROGRESS = _of_a_job_set("progress_ratio", "The share of its jobs that have ended.")
SET_DEADLINE = _of_a_job_set("deadline_timestamp_seconds", "Its deadline, as declared.")
SET_PROJECTED_END = _of_a_job_set(
    "projected_end_timestamp_seconds", "When it ends at its pace so far, or when it did."
)
SET_TASK_SECONDS = _of_a_job_set("task_seconds", "Its mean task time, or else the estimate.")
SET_NEEDED = _of_a_job_set("replicas_needed", "The replicas that it needs to meet the deadline.")
SET_MIN = _of_a_job_set("replicas_min", "As declared.")
SET_MAX = _of_a_job_set("replicas_max", "As declared.")
SET_RUNNING = _of_a_job_set("replicas_running", "As declared.")
SETS_SPREAD = _metric(
    "job_sets_spread_total", "counter", "Declared sets found to have jobs in other partitions."
)

POOL_CAPACITY = _of_a_pool("capacity", "All slots' cpu, gpu, and memory in bytes.", "resource")
POOL_USED = _of_a_pool("used", "How much of that is allocated to jobs.", "resource")
POOL_SLOTS = _of_a_pool("slots", "Slots, by the scheduler's word for what they do.", "activity")
POOL_JOBS = _of_a_pool("jobs", "Jobs in the scheduler's queue, by its own count.", "status")
POOL_TIME = _of_a_pool("snapshot_timestamp_seconds", "When the last snapshot was taken.")

OPEN = _metric("open_jobs_and_tasks", "gauge", "What counts towards --max-open-jobs.")
OPEN_LIMIT = _metric("open_jobs_limit", "gauge", "--max-open-jobs.")
READY = _metric("ready", "gauge", "1 while /readyz finds nothing wrong. It is not pushed.")
LAG_RECORDS = _of_a_partition("lag_records", "Offsets in Kafka that are not yet read.")
LAG_SECONDS = _of_a_partition(
    "lag_seconds", "The age of the record that reading has reached; 0 at the end."
)
HELD_EVENTS = _of_a_partition("held_events", "Events waiting out the reorder window.")
LAST_COMMIT = _of_a_partition("last_commit_timestamp_seconds", "When the lake last took a commit.")
HALTED = _of_a_partition("partition_halted", "1 if the partition waits for an administrator.")

ROWS_COMMITTED = _metric("rows_committed_total", "counter", "Rows committed to the lake.", "table")
COMMIT_FAILURES = _metric(
    "commit_failures_total",
    "counter",
    "Store calls that failed (store), and streams lost to another writer (fenced).",
    "cause",
)
OFFSET_GAPS = _metric(
    "offset_gaps_total", "counter", "Ranges of deleted offsets passed over by --skip-gaps."
)
JOBS_SPREAD = _metric(
    "jobs_spread_total", "counter", "Sampled jobs found to have events in another partition too."
)
LIMITS_REACHED = _metric(
    "limits_reached_total",
    "counter",
    "Times that held events were applied early (held), the dedup window was cut short (dedup), "
    "jobs were evicted (open_jobs), or open jobs' large values outweighed the budget (open_bytes).",
    "limit",
)
DROPPED_SERIES = _metric(
    "dropped_series_total",
    "counter",
    "Times that a series was folded into _other, or left out.",
    "metric",
)
PUSH_FAILURES = _metric("push_failures_total", "counter", "Pushes that failed.", "sink")
PUSH_DROPPED = _metric("push_dropped_total", "counter", "Values that were not sent.", "sink")

STARTING_AT_ZERO: dict[Metric, list[tuple[str, ...]]] = {
    RECORDS: [(result,) for result in RESULTS],
    COMMIT_FAILURES: [("store",), ("fenced",)],
    OFFSET_GAPS: [()],
    SETS_SPREAD: [()],
    JOBS_SPREAD: [()],
    LIMITS_REACHED: [("held",), ("dedup",), ("open_jobs",), ("open_bytes",)],
}
"""Present from the start, so that an alert sees their first increase."""


def label_names(extra: tuple[str, ...]) -> dict[str, str]:
    """The job metrics' label names, by the field or label key that each shows."""
    taken = {"le", *(label for m in CATALOG if m.per_job for label in m.own_labels)}
    names: dict[str, str] = {}
    for source in dict.fromkeys((*JOB_LABELS, *extra)):
        name = re.sub(r"[^A-Za-z0-9_]", "_", source)
        name = name if name[0].isalpha() else f"label_{name}"
        if name in taken or name in names.values() or source == "labels":
            raise SettingsError(f"--metric-label {source}: the name {name!r} is already in use")
        names[source] = name
    return names
