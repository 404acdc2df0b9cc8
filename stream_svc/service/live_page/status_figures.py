"""Sums the metrics up for the live page, and keeps records' content off it."""

import re
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from stream_svc.columnar.arrays import Floats
from stream_svc.metrics import catalog as m
from stream_svc.metrics.samples import Readings
from stream_svc.model.event import FIELDS

_MOST_QUEUES, _LONGEST_REASON = 100, 300
_QUOTATION_START = re.compile(r"""(?<!\w)b?['"]|[\[{]|\b[\w.]+\(""")
_QUOTATION_ENDS = ("'", '"', "]", "}", ")", "...")
_SUGGESTION = re.compile(r": did you mean '\w+'\?$")
_BARE_NUMBER = re.compile(
    rf"\b((?:{'|'.join(FIELDS)}|deadline_at|replicas_\w+)(?: is)?) -?\d[^\s:]*"
)


def job_figures(readings: Readings) -> dict[str, Any]:
    """By cluster and queue, whatever --metric-label adds."""
    jobs: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for metric in (m.JOBS, m.JOBS_FINISHED):
        for labels, count in readings[metric].items():
            jobs[labels[:2]][labels[-1]] += int(count)
    no_waits = np.zeros(len(m.JOB_WAIT.buckets) + 2)
    waits: dict[tuple[str, ...], Floats] = {}
    for labels, cells in readings[m.JOB_WAIT].items():
        waits[labels[:2]] = waits.get(labels[:2], no_waits) + cells
    oldest: dict[tuple[str, ...], float] = {}
    for labels, age in readings[m.OLDEST_QUEUED].items():
        oldest[labels[:2]] = max(oldest.get(labels[:2], 0), float(age))
    open_jobs: Counter[tuple[str, ...]] = Counter()
    for labels, count in readings[m.JOBS].items():
        open_jobs[labels[:2]] += int(count)
    # The busiest are chosen, and then listed by name so that rows keep their places.
    busiest = sorted(jobs, key=lambda queue: (-open_jobs[queue], -jobs[queue].total(), queue))
    return {
        "records": {result: int(count) for (result,), count in readings[m.RECORDS].items()},
        "jobs": dict(sum(jobs.values(), Counter[str]())),
        "oldest_queued_seconds": max(oldest.values(), default=None),
        "waits": _waits(sum(waits.values(), no_waits)),
        "wait_bucket_seconds": m.JOB_WAIT.buckets,
        "queues": [
            {
                "cluster": queue[0],
                "queue": queue[1] or None,
                "jobs": dict(jobs[queue]),
                "oldest_queued_seconds": oldest.get(queue),
                "waits": _waits(waits.get(queue, no_waits)),
            }
            for queue in sorted(busiest[:_MOST_QUEUES])
        ],
        "queues_left_out": len(busiest[_MOST_QUEUES:]),
    }


def _waits(cells: Floats) -> dict[str, Any]:
    counts = [int(count) for count in cells[:-1]]
    mean = float(cells[-1]) / sum(counts) if any(counts) else None
    return {"by_bucket": counts, "mean_seconds": mean}


def without_quotations(reason: str) -> str:
    """A reason quotes the bad value, which may be a secret, and the page has no login.

    A long quotation is cut before its closing mark, so all from the first mark to the last goes.
    """
    suggestion = match[0] if (match := _SUGGESTION.search(reason[-100:])) else ""
    text = reason.removesuffix(suggestion)[: 10 * _LONGEST_REASON]
    if start := _QUOTATION_START.search(text):
        rest = text[start.end() :]
        ends = [rest.rindex(mark) + len(mark) for mark in _QUOTATION_ENDS if mark in rest]
        is_whole = ends and len(reason) <= 10 * _LONGEST_REASON
        text = text[: start.start()] + "…" + (rest[max(ends) :] if is_whole else "")
    return _BARE_NUMBER.sub(r"\1 …", text)[:_LONGEST_REASON] + suggestion
