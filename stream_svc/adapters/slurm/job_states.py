"""Maps each of Slurm's job states to the last event of a record in that state."""

from typing import NamedTuple

from stream_svc.adapters.kit.base import ENDINGS

RUN_ENDINGS = (*ENDINGS, "requeued")
OFTEN_RERUN = ("node_failure", "preempted")
"""Slurm writes these reasons' states whether or not it then runs the job again."""


class StateMapping(NamedTuple):
    event: str
    reason: str | None = None


_SUBMITTED, _RUNNING, _REQUEUED = map(StateMapping, ("submitted", "running", "requeued"))
_STATES = {
    "PENDING PD CONFIGURING CF RESV_DEL_HOLD RD EXPEDITING": _SUBMITTED,
    "RUNNING R SUSPENDED S STOPPED ST COMPLETING CG SIGNALING SI STAGE_OUT SO": _RUNNING,
    "REQUEUED RQ REQUEUE_HOLD RH REQUEUE_FED RF SPECIAL_EXIT SE": _REQUEUED,
    "RESIZING RS": StateMapping("requeued", "resized"),
    "COMPLETED CD": StateMapping("succeeded"),
    "CANCELLED CA REVOKED RV": StateMapping("cancelled", "cancelled"),
    "FAILED F LAUNCH_FAILED": StateMapping("failed", "error"),
    "TIMEOUT TO DEADLINE DL": StateMapping("failed", "timeout"),
    "OUT_OF_MEMORY OOM OUT_OF_ME+": StateMapping("failed", "oom"),
    "NODE_FAIL NF BOOT_FAIL BF": StateMapping("failed", "node_failure"),
    "PREEMPTED PR": StateMapping("failed", "preempted"),
}
STATE_MAPPINGS = {name: mapping for names, mapping in _STATES.items() for name in names.split()}


def map_state(state: str) -> StateMapping:
    """`CANCELLED by 2003` and its shortened form `CANCELLED+` are `CANCELLED`."""
    word = state.upper().partition(" ")[0]
    if found := STATE_MAPPINGS.get(word) or STATE_MAPPINGS.get(word.rstrip("+")):
        return found
    raise ValueError("is not a job state of Slurm's")


def queue_status(state: str, is_held: bool) -> str:
    """The word under which a pool snapshot counts a job."""
    if state in ("SUSPENDED", "STOPPED"):
        return "suspended"
    if state == "STAGE_OUT":
        return "transferring_output"
    event = STATE_MAPPINGS.get(state, _SUBMITTED).event
    if event == "running" or state in ("CONFIGURING", "RESIZING"):
        return "running"
    if event in ENDINGS:
        return "removed" if event == "cancelled" else "completed"
    return "held" if is_held else "idle"
