"""Slurm's job states, each as the last event that a record in that state tells of."""

from typing import NamedTuple

ENDINGS = ("succeeded", "failed", "cancelled")
RUN_ENDINGS = (*ENDINGS, "requeued")
ON_A_NODE = ("running", "suspended", "resumed")
OFTEN_RERUN = ("node_failure", "preempted")
"""Slurm writes these reasons' states whether or not it then runs the job again."""


class Outcome(NamedTuple):
    event: str
    reason: str | None = None


_STATES = {
    "PENDING PD CONFIGURING CF RESV_DEL_HOLD RD EXPEDITING": Outcome("submitted"),
    "RUNNING R SUSPENDED S STOPPED ST COMPLETING CG SIGNALING SI STAGE_OUT SO": Outcome("running"),
    "REQUEUED RQ REQUEUE_HOLD RH REQUEUE_FED RF SPECIAL_EXIT SE RESIZING RS": Outcome("requeued"),
    "COMPLETED CD": Outcome("succeeded"),
    "CANCELLED CA REVOKED RV": Outcome("cancelled", "cancelled"),
    "FAILED F LAUNCH_FAILED": Outcome("failed", "error"),
    "TIMEOUT TO DEADLINE DL": Outcome("failed", "timeout"),
    "OUT_OF_MEMORY OOM OUT_OF_ME+": Outcome("failed", "oom"),
    "NODE_FAIL NF BOOT_FAIL BF": Outcome("failed", "node_failure"),
    "PREEMPTED PR": Outcome("failed", "preempted"),
}
OUTCOMES = {name: outcome for names, outcome in _STATES.items() for name in names.split()}


def outcome_of(state: str) -> Outcome:
    """`CANCELLED by 2003` and its shortened form `CANCELLED+` are `CANCELLED`."""
    word = state.upper().partition(" ")[0]
    if found := OUTCOMES.get(word) or OUTCOMES.get(word.rstrip("+")):
        return found
    raise ValueError("is not a job state of Slurm's")


def queue_status(state: str, is_held: bool) -> str:
    """The word under which a pool snapshot counts a job."""
    if state in ("SUSPENDED", "STOPPED"):
        return "suspended"
    if state == "STAGE_OUT":
        return "transferring_output"
    event = OUTCOMES.get(state, Outcome("submitted")).event
    if event == "running" or state in ("CONFIGURING", "RESIZING"):
        return "running"
    if event in ENDINGS:
        return "removed" if event == "cancelled" else "completed"
    return "held" if is_held else "idle"
