"""The named queries. Listing them loads nothing heavy."""

from typing import NamedTuple


class NamedQuery(NamedTuple):
    answers: str
    by: tuple[str, ...] | None
    """What it groups by unless --by is given. None if it takes no --by."""
    is_of_now: bool = False
    """Whether it is about the present, and so takes no period."""


NAMED = {
    "waiting": NamedQuery("What is waiting now", ("cluster", "queue"), is_of_now=True),
    "oldest": NamedQuery("The 20 jobs that have waited longest", None, is_of_now=True),
    "waits": NamedQuery("Median and 95th percentile waits", ("queue", "size")),
    "usage": NamedQuery("CPU and GPU hours, and their cost", ("account",)),
    "utilisation": NamedQuery("Cores and GPUs in use, hour by hour", None),
    "endings": NamedQuery("How many jobs ended, and how", ("queue",)),
    "lost-hours": NamedQuery("Hours lost to preemption, retries and failure", ()),
    "failures": NamedQuery("Why jobs failed", ()),
    "failing-nodes": NamedQuery("Nodes that fail many users' jobs", None),
    "efficiency": NamedQuery("Requested against used CPU, memory and time", ("owner",)),
    "job-sets": NamedQuery("Each job set's progress", None),
    "budgets": NamedQuery("Each budget's use, and when it runs out", None, is_of_now=True),
}


def name_in(text: str) -> str | None:
    name = text.strip().lower().replace("_", "-").replace("utiliz", "utilis")
    return name if name in NAMED else None
