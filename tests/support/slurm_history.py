"""A simulated Slurm cluster's true history, and what its exports would have said at any time."""

from dataclasses import dataclass, replace

from tests.support.slurm import message, run, sacct

HOUR, DAY = 3600, 86400
_GOES_ON = ("REQUEUED", "NODE_FAIL", "PREEMPTED", "RESIZING", "FAILED")
_ENDS = {
    "COMPLETED": "succeeded",
    "CANCELLED": "cancelled",
    **dict.fromkeys(("FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED"), "failed"),
}


@dataclass(frozen=True)
class Record:
    """A row of Slurm's job table, as it finally stands. Times are seconds after `T0`."""

    job_id: int
    user: str
    state: str
    cpu: int
    submit: int
    allocated: int | None
    """Shown as the start until the nodes have booted."""
    start: int | None
    end: int
    suspended: int
    submit_in_jobcomp: int
    """A resize does not change it there."""
    end_in_jobcomp: int

    @property
    def cpu_hours(self):
        return self.cpu * (self.end - self.start - self.suspended) / HOUR


def job(rng, job_id, user, submit):
    """One job's records, oldest first."""
    records, states = [], rng.choices(_GOES_ON, k=rng.choice([0, 0, 1, 1, 2, 3]))
    for state in [*states, rng.choice(list(_ENDS))]:
        is_resized = bool(records) and records[-1].state == "RESIZING"
        allocated = submit if is_resized else submit + rng.choice([10, HOUR, 3 * DAY])
        if not records and rng.random() < 0.2:
            allocated = submit
        start = allocated + (0 if is_resized else rng.choice([0, 0, 600, 9 * HOUR]))
        seconds = rng.choice([0, 0, HOUR, DAY, 3 * DAY, 35 * DAY]) + rng.choice([1, 3, 40])
        end = start + seconds
        record = Record(
            *(job_id, user, state, rng.choice([1, 4, 16]), submit, allocated, start, end),
            suspended=rng.choice([0, 0, 0, seconds // 3]),
            submit_in_jobcomp=records[-1].submit_in_jobcomp if is_resized else submit,
            end_in_jobcomp=end + rng.choice([0, 0, -1, state != "RESIZING"]) * (seconds > 30),
        )
        if state == "CANCELLED" and not is_resized and rng.random() < 0.5:
            record = replace(record, allocated=None, start=None)
        records.append(record)
        submit = end + (0 if state == "RESIZING" else rng.choice([0, 0, 1, 90]))
    return records


def history(rng, count):
    """Each job's records. Some ids are used again."""
    jobs = []
    for job_id in range(1, count + 1):
        jobs.append(job(rng, job_id, "ann", rng.randrange(10 * DAY)))
        if rng.random() < 0.15:
            user, pause = rng.choice([("bob", 60), ("ann", 45 * DAY)])
            jobs.append(job(rng, job_id, user, jobs[-1][-1].end + pause))
    return jobs


def truth(jobs):
    """Each job's id, owner, submit time, state, number of runs and CPU hours."""
    found = []
    for records in jobs:
        first, ran = records[0], [record for record in records if record.start is not None]
        hours = round(sum(record.cpu_hours for record in ran), 6)
        state = _ENDS[records[-1].state]
        found.append((str(first.job_id), first.user, first.submit, state, len(ran), hours))
    return sorted(found)


def export(jobs, now, since, *, duplicates):
    """What `sacct --starttime` gives. It lists the parts of a resized job in either case."""
    listed = [r for records in jobs for r in records if r.submit <= now and r.end >= since]
    latest = {record.job_id: record for record in listed}
    shown = (r for r in listed if duplicates or r is latest[r.job_id] or r.state == "RESIZING")
    return sacct(*(_row(record, now) for record in shown))


def jobcomp(jobs, since, until):
    return b"".join(
        message(
            *(r.job_id, r.submit_in_jobcomp, r.end_in_jobcomp if r.start is None else r.start),
            *(r.end_in_jobcomp, "PENDING" if r.state == "REQUEUED" else r.state),
            username=r.user,
            nodes=None if r.start is None else "n1",
            tres_alloc=f"cpu={r.cpu}",
        )
        for records in jobs
        for r in records
        if since <= r.end < until
    )


def _row(record, now):
    has_ended = record.end <= now
    fields = {"User": record.user, "Timelimit": "40-00:00:00", "ReqTRES": "cpu=1"}
    if record.start is None or now < record.allocated:
        state, end = (record.state, record.end) if has_ended else ("PENDING", None)
        fields |= {"State": state, "NodeList": "None assigned", "AllocTRES": ""}
        return run(record.job_id, record.submit, None, end, **fields)
    fields["AllocTRES"] = f"cpu={record.cpu}"
    if not has_ended:
        start = record.start if now >= record.start else record.allocated
        return run(record.job_id, record.submit, start, None, State="RUNNING", **fields)
    elapsed = record.end - record.start - record.suspended
    fields |= {"State": record.state, "Elapsed": str(elapsed), "Suspended": str(record.suspended)}
    return run(record.job_id, record.submit, record.start, record.end, **fields)
