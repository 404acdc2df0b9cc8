"""Keeps apart the jobs that two schedds of one cluster have under one id at the same time."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from stream_svc.adapters.htcondor.job_ads import JobAd
from stream_svc.adapters.htcondor.log_records import LogEvent
from stream_svc.adapters.kit.base import Remarks

SEVERAL_SCHEDDS = (
    "two schedds have a job of one id, so one of them is stored as ID@SCHEDD; a log does not name "
    "its schedd, so import each schedd's logs with its own --cluster"
)


class Life(NamedTuple):
    schedd: str
    first: float
    last: float
    """Infinite while the job is open."""

    def collides_with(self, other: "Life") -> bool:
        are_apart = bool(self.schedd and other.schedd) and self.schedd != other.schedd
        return are_apart and self.first <= other.last and other.first <= self.last


def qualified(job_id: str, schedd: str) -> str:
    return f"{job_id}@{schedd}"


def set_apart(
    ads: dict[str, list[JobAd]], logged: Mapping[str, list[LogEvent]], remarks: Remarks
) -> dict[str, list[JobAd]]:
    """By job id. The plain one stays with the job that the log is of, or else with the first."""
    for job_id, some in list(ads.items()):
        if len(some) == 1 or len({ad.schedd for ad in some}) == 1:
            continue
        began = logged[job_id][0].time if logged.get(job_id) else 0
        ads[job_id] = kept = list[JobAd]()
        for ad in sorted(some, key=lambda ad: abs(ad.submitted_at - began)):
            if any(_life(ad).collides_with(_life(other)) for other in kept):
                remarks.warnings[SEVERAL_SCHEDDS] += 1
                ads.setdefault(qualified(job_id, ad.schedd), []).append(ad)
            else:
                ads.get(qualified(job_id, ad.schedd), kept).append(ad)
    return ads


def _life(ad: JobAd) -> Life:
    return Life(ad.schedd, ad.submitted_at, ad.entered_at if ad.ending else math.inf)
