"""JQueuer's metrics and their tags."""

from stream_svc.metrics.catalog import Metric

_TAGS = {
    "N": "node_id",
    "E": "experiment_id",
    "S": "service_name",
    "W": "qworker_id",
    "J": "job_id",
    "T": "task_id",
}
_OF_A_JOB = {
    "added": ("ESJ", "When it was submitted."),
    "added_timestamp": ("ESJ", "When it was submitted."),
    "started": ("NESWJ", "1 once it has started."),
    "started_timestamp": ("NESJ", "When it last started."),
    "running": ("NESWJ", "1 while it runs, then 0."),
    "running_timestamp": ("NESJ", "When its run started."),
    "accomplished": ("NESWJ", "1 if it succeeded."),
    "accomplished_timestamp": ("NESJ", "When it succeeded."),
    "accomplished_duration": ("NESJ", "The seconds that it ran, if it succeeded."),
    "failed": ("NESWJ", "1 if it failed."),
    "failed_timestamp": ("NESJ", "When it failed."),
    "failed_duration": ("NESJ", "The seconds that it ran, if it failed."),
}


def _labels(letters: str) -> tuple[str, ...]:
    return tuple(_TAGS[letter] for letter in letters)


def _of_a_member(subject: str, name: str) -> Metric:
    """DogStatsD is sent these as they happen, not at each push."""
    letters, doc = _OF_A_JOB[name]
    if subject == "task":
        letters += "WT" if name == "failed_duration" else "T"
    full_name = f"{subject}_{name}"
    return Metric(
        full_name, "gauge", doc, _labels(letters), prefix="jqueuer_", outputs=("prometheus",)
    )


def _of_an_experiment(name: str, doc: str) -> Metric:
    return Metric(
        name, "gauge", doc, _labels("ES"), prefix="jqueuer_", outputs=("prometheus", "dogstatsd")
    )


OF_MEMBERS = {
    f"{subject}_{name}": _of_a_member(subject, name)
    for subject in ("job", "task")
    for name in _OF_A_JOB
}
START = _of_an_experiment("experiment_actual_start_timestamp", "When it was first declared.")
DEADLINE = _of_an_experiment("experiment_deadline_timestamp", "Its deadline.")
NOW = _of_an_experiment("experiment_running_timestamp", "Now.")
END = _of_an_experiment("experiment_actual_end_timestamp", "When its last job ended.")
REPLICAS_MIN = _of_an_experiment("service_replicas_min", "As declared.")
REPLICAS_MAX = _of_an_experiment("service_replicas_max", "As declared.")
REPLICAS_RUNNING = _of_an_experiment("service_replicas_running", "As declared.")
REPLICAS_NEEDED = _of_an_experiment("service_replicas_needed", "To meet the deadline.")
TASK_SECONDS = _of_an_experiment("single_task_duration", "The mean task time, or the estimate.")
