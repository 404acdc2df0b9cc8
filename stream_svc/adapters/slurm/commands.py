"""The commands that polling runs, and their output. They need no plugin, from 22.05 on."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from stream_svc.adapters.kit.base import Command
from stream_svc.adapters.kit.text import as_text
from stream_svc.adapters.slurm.pool import slot
from stream_svc.adapters.slurm.sacct import FORMAT
from stream_svc.model.auxiliary import Slot

# A job's name can hold any printable character, and line ends.
_FIELD_END, _ROW_END = "\x1f", "\x1e"
_ENVIRONMENT = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
_SQUEUE_COLUMNS = {
    "JobID": "JobIDRaw",
    "JobArrayID": "JobID",
    "State": "State",
    "SubmitTime": "Submit",
    "EligibleTime": "Eligible",
    "StartTime": "Start",
    "EndTime": "End",
    "TimeUsed": "Elapsed",
    "TimeLimit": "Timelimit",
    "RestartCnt": "Restarts",
    "PriorityLong": "Priority",
    "UserName": "User",
    "GroupName": "Group",
    "Account": "Account",
    "Partition": "Partition",
    "QOS": "QOS",
    "tres-alloc": "AllocTRES",
    "NodeList": "NodeList",
    "exit_code": "ExitCode",
    "Name": "JobName",
}
_SINFO_FIELDS = ("NodeList", "StateLong", "CPUsState", "Memory", "AllocMem", "Gres", "GresUsed")
_ENDED_STATES = "BF,CA,CD,DL,F,NF,OOM,PR,RQ,RS,TO"


def _listing(program: str, option: str, fields: tuple[str, ...]) -> Command:
    spec = ",".join(f"{field}:0{_FIELD_END}" for field in fields)[:-1] + _ROW_END
    return Command((program, "--all", "--noheader", option, f"--Format={spec}"), _ENVIRONMENT)


SHOW_CONFIG = Command(("scontrol", "show", "config"))
SQUEUE = _listing("squeue", "--states=all", tuple(_SQUEUE_COLUMNS))
SINFO = _listing("sinfo", "--Node", _SINFO_FIELDS)


def sacct(seconds_ago: int, job_ids: list[str] | None = None) -> Command:
    """For these jobs, or else for all that ended in that time."""
    which = f"--jobs={','.join(job_ids)}" if job_ids else f"--state={_ENDED_STATES}"
    options = ("--allusers", "--duplicates", "--parsable2", f"--format={FORMAT}")
    period = (f"--starttime=now-{seconds_ago}", "--endtime=now")
    return Command(("sacct", *options, *period, which), _ENVIRONMENT)


class ClusterConfig(NamedTuple):
    cluster: str | None
    has_accounting: bool
    min_job_age: int
    """For how many seconds the queue goes on listing a job that has ended."""

    @classmethod
    def of_config(cls, output: bytes) -> "ClusterConfig":
        config = dict(re.findall(r"(?m)^(\w+) *= *(\S+)", as_text(output)))
        age = config.get("MinJobAge", "")
        return cls(
            config.get("ClusterName"),
            "slurmdbd" in config.get("AccountingStorageType", ""),
            int(age) if age.isdecimal() and int(age) else 300,
        )


def queue_rows(output: bytes) -> Iterator[dict[str, str] | None]:
    """Under sacct's column names. None stands for a row that is not one."""
    for fields in _rows(output, len(_SQUEUE_COLUMNS)):
        row = dict(zip(_SQUEUE_COLUMNS.values(), fields, strict=False))
        numbers = (row.get(name, "") for name in ("JobIDRaw", "Submit"))
        if len(row) < len(_SQUEUE_COLUMNS) or any(parse_int(text) is None for text in numbers):
            yield None
            continue
        if (status := parse_int(row["ExitCode"])) is not None:  # as wait(2) gives it
            row["ExitCode"] = f"{status >> 8 & 0xFF}:{status & 0x7F}"
        unset = {name: "" for name in ("Account", "QOS") if row[name] == "(null)"}
        row["Restarts"] = str(parse_int(row["Restarts"]) or 0)
        yield row | unset | {"NodeList": row["NodeList"] or "(null)"}


def slots(output: bytes) -> list[Slot]:
    """sinfo lists a node once for each of its partitions."""
    found = {}
    for fields in _rows(output, len(_SINFO_FIELDS)):
        if len(fields) == len(_SINFO_FIELDS):
            name, state, cpus, memory, memory_used, gres, gres_used = fields
            allocated_to_total = [parse_int(count) for count in cpus.split("/")]
            found[name] = slot(
                name,
                state.rstrip("*~#!%$@^-+").lower(),
                (allocated_to_total[-1], allocated_to_total[0]),
                (parse_int(memory), parse_int(memory_used)),
                (gres, gres_used),
            )
    return list(found.values())


def parse_int(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 19 else None


def _rows(output: bytes, size: int) -> Iterator[list[str]]:
    for row in output.split(f"{_ROW_END}\n".encode()):
        if row.strip():
            yield [field.strip(" \n") for field in as_text(row).split(_FIELD_END, size - 1)]
