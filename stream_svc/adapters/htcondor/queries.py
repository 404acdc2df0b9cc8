"""The commands of a poll. Each names the attributes that it wants, so no secret is fetched."""

from collections.abc import Collection

from stream_svc.adapters.htcondor import attributes, job_ads, pool
from stream_svc.adapters.kit.base import Command

MAX_NAMED_JOBS = 200
_LEAVING_SECONDS = 600
"""The history is in the order in which jobs left the queue, which is a little after their end."""


class Queries:
    def __init__(self, kept: tuple[str, ...]) -> None:
        names = {name.lower(): name for name in (*job_ads.READ, *attributes.READ, *kept)}
        self.fetched = frozenset(names) | {name.lower() for name in pool.READ}
        self._of_jobs = ("-json", "-attributes", ",".join(names.values()))

    def queue(self, jobs: Collection[str] = ()) -> Command:
        """These jobs, or all of them."""
        named = sorted(jobs) if len(jobs) <= MAX_NAMED_JOBS else []
        return Command(("condor_q", "-allusers", *named, *self._of_jobs))

    def newest_history(self) -> Command:
        return Command(("condor_history", "-match", "1", *self._of_jobs))

    def history_after(self, mark: tuple[int, ...]) -> Command:
        """Newest first. No time would do as the mark: a job can stay long after its end."""
        since = (
            "-since",
            "ClusterId == {} && ProcId == {} && QDate == {}".format(*mark or (0,) * 3),
        )
        return Command(("condor_history", *since, *self._of_jobs))

    def history_of(self, jobs: Collection[str], ended_after: int) -> Command:
        ids = sorted(tuple(map(int, job.split("."))) for job in jobs)
        if len(ids) <= MAX_NAMED_JOBS:
            wanted = " || ".join(f"(ClusterId == {c} && ProcId == {p})" for c, p in ids)
            limit: tuple[str, ...] = ("-match", str(len(ids)))
        else:
            wanted, limit = f"ClusterId >= {ids[0][0]} && ClusterId <= {ids[-1][0]}", ()
        oldest = ended_after - _LEAVING_SECONDS
        since = f"(JobFinishedHookDone ?: EnteredCurrentStatus) < {oldest}"
        return Command(
            ("condor_history", "-constraint", wanted, "-since", since, *limit, *self._of_jobs)
        )

    def slots(self) -> Command:
        return Command(("condor_status", "-json", "-attributes", ",".join(pool.READ)))
