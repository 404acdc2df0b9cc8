"""Whether two records of one id are of one job. Times are in seconds.

The adapter asks this of the records in one call, and a replay asks it of those of all calls.
"""

from stream_svc.adapters.slurm.job_states import OFTEN_RERUN

RERUN_WITHIN = 300
"""An ended job can be requeued until Slurm forgets it, by default after this long."""
SAME_MOMENT = 5
"""Two formats can differ by a second or so about the same start or end."""
INFERRED = "inferred"
_DAY = 86400


def is_rerun(reason: str | None, gap: float) -> bool:
    """Whether a job went on after an ending, if its id was submitted again `gap` later.

    The gap can be negative, in an hour that occurs twice.
    """
    return gap <= (_DAY if reason in OFTEN_RERUN else RERUN_WITHIN)


def may_have_run_for(seconds: float, time_limit: float | None) -> bool:
    """Whether a job that was last seen running can have been requeued this much later."""
    return seconds <= max(30 * _DAY, (time_limit or 0) + _DAY)


def same_owner(one: str | None, other: str | None) -> bool:
    return one == other or not one or not other
