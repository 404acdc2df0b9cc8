"""A job of `sacct --json`, as the row that `sacct --parsable2` would give."""

from typing import Any

from stream_svc.adapters.slurm.job_states import RUN_ENDINGS, STATE_MAPPINGS
from stream_svc.adapters.slurm.json_values import at, display_id, listed, number, text, words
from stream_svc.adapters.slurm.text_columns import Row
from stream_svc.model.array_ranges import as_ranges

_COLUMNS = {
    "JobIDRaw": ("job_id",),
    "JobName": ("name",),
    "Cluster": ("cluster",),
    "Partition": ("partition",),
    "QOS": ("qos",),
    "Account": ("account",),
    "Group": ("group",),
    "NodeList": ("nodes",),
    "NNodes": ("allocation_nodes",),
    "ReqCPUS": ("required", "CPUs"),
    "Submit": ("time", "submission"),
    "Eligible": ("time", "eligible"),
    "Start": ("time", "start"),
    "End": ("time", "end"),
    "Elapsed": ("time", "elapsed"),
    "Suspended": ("time", "suspended"),
    "Timelimit": ("time", "limit"),
}


def row_of_job(job: Any) -> Row:
    row: Row = {column: text(at(job, *path)) for column, path in _COLUMNS.items()}
    steps = listed(at(job, "steps"))
    used = _microseconds(job) or sum(map(_microseconds, steps))  # 22.05 leaves the job's at 0
    place = text(at(job, "array", "task_id")) or text(at(job, "array", "task"))
    return row | {
        "JobID": display_id(
            row["JobIDRaw"],
            (text(at(job, "array", "job_id")), place and as_ranges(place)),
            (text(at(job, "het", "job_id")), text(at(job, "het", "job_offset"))),
        ),
        "User": text(at(job, "user")) or text(at(job, "association", "user")),
        "State": state_of(words(at(job, "state", "current"))),
        "ExitCode": _exit_status(at(job, "exit_code")),
        "AllocTRES": _resources(at(job, "tres", "allocated")),
        "ReqTRES": _resources(at(job, "tres", "requested")),
        "TotalCPU": f"{used // 60_000_000}:{used % 60_000_000 / 1e6:.6f}",
        "MaxRSS": str(max(map(_memory, steps), default="")),
    }


def state_of(state_and_flags: list[str]) -> str | None:
    """A flag such as REQUEUED says more than the state PENDING that it comes with."""
    state, *flags = state_and_flags or [""]
    if state in ("PENDING", "RUNNING"):
        ending = (
            f for f in flags if f in STATE_MAPPINGS and STATE_MAPPINGS[f].event in RUN_ENDINGS
        )
        return next((flag for flag in ending if flag != "LAUNCH_FAILED"), state)
    return state


def _microseconds(job_or_step: Any) -> int:
    total, user, system = (
        (number(at(time, "seconds")) or 0) * 10**6 + (number(at(time, "microseconds")) or 0)
        for time in (at(job_or_step, "time", name) for name in ("total", "user", "system"))
    )
    return total or user + system


def _memory(step: Any) -> int:
    """Of all its tasks. The usage is under `requested`, whatever that name suggests."""
    total, average, largest = (
        sum(
            number(at(resource, "count")) or 0
            for resource in listed(at(step, "tres", "requested", name))
            if at(resource, "type") == "mem"
        )
        for name in ("total", "average", "max")
    )
    return max(total or (average or largest) * (number(at(step, "tasks", "count")) or 1), largest)


def _exit_status(status: Any) -> str | None:
    signal = number(at(status, "signal", "id")) or number(at(status, "signal", "signal_id"))
    code = number(at(status, "return_code"))
    return f"0:{signal}" if signal else None if code is None else f"{code}:0"


def _resources(resources: Any) -> str:
    return ",".join(
        f"{'/'.join(filter(None, (text(at(one, 'type')), text(at(one, 'name')))))}={amount}"
        for one in listed(resources)
        if (amount := number(at(one, "count"))) is not None
    )
