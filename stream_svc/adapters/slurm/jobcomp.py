"""Reads what the job completion plugins write: lines of `filetxt`, and the JSON of `kafka`."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from stream_svc.adapters.kit.base import Piece
from stream_svc.adapters.kit.records import json_records, skip_title
from stream_svc.adapters.kit.text import as_text, numbered_lines
from stream_svc.adapters.slurm.json_values import display_id, number, text
from stream_svc.adapters.slurm.text_columns import KEPT, NEVER_KEPT, Row
from stream_svc.model.event import MAX_RECORD_BYTES, Reject

IS_TEXT = re.compile(r"^[\ufeff\0]*[^\S\n]*JobId=\d+ UserId=", re.MULTILINE)
IS_JSON = re.compile(r'"@(?:submit|start|end)"\s*:')
JSON_ID = re.compile(r'"jobid"\s*:\s*"?\d{1,10}')

# Nothing is quoted. So the free text, which may hold spaces and "=", is found by what follows it.
_HEAD = re.compile(r"\s*JobId=(\S*) UserId=(.*?)\((\d+)\) GroupId=(.*?)\(\d+\) Name=")
_ANOTHER_HEAD = re.compile(r"JobId=\d+ UserId=\S*\(\d+\) GroupId=")
_MIDDLE = re.compile(r" (JobState=\S* Partition=\S* TimeLimit=\S* StartTime=.{0,40}? EndTime=)")
_MOST_TITLE_LINES = 100_000  # a small gzip file can hold a billion; later ones are rejects
_KEY = re.compile(r" ([A-Za-z]+)=")
_NOT_WHOLE = "the line is not one whole record of jobcomp/filetxt, from JobId= to ExitCode="
_TEXT_COLUMNS = {
    **{name: name for name in ("Partition", "NodeList", "Account", "QOS", "Cluster", "ExitCode")},
    **{f"{name}Time": name for name in ("Submit", "Eligible", "Start", "End")},
    "TimeLimit": "Timelimit",
    "NodeCnt": "NNodes",
    "ProcCnt": "NCPUS",
    "Tres": "AllocTRES",
}
_JSON_COLUMNS = {
    "username": "User",
    "user_id": "UID",
    "groupname": "Group",
    "partition": "Partition",
    "total_cpus": "NCPUS",
    "total_nodes": "NNodes",
    "exit_code": "ExitCode",
    "qos": "QOS",
    "cluster": "Cluster",
    "job_name": "JobName",
    "account": "Account",
    "jobid": "JobIDRaw",
    "tres_req": "ReqTRES",
    "tres_alloc": "AllocTRES",
}

Found = Iterator[tuple[int, Row | Reject]]


def read_text(piece: Piece, kept: tuple[str, ...]) -> Found:
    lines = numbered_lines(piece)
    for line, raw in skip_title(piece, lines, _is_text_title, most_lines=_MOST_TITLE_LINES):
        if isinstance(raw, Reject):
            yield line, raw
        else:
            yield line, _of_line(as_text(raw), kept) or Reject(_NOT_WHOLE, raw)


def _is_text_title(line: bytes) -> bool:
    return b"JobId=" not in line and line.count(b"=") <= line.count(b"==") * 2 + 4


def _of_line(line: str, kept: tuple[str, ...]) -> Row | None:
    head, middles = _HEAD.match(line), list(_MIDDLE.finditer(line))
    if not head or not middles or _ANOTHER_HEAD.search(line, head.end()):
        return None
    parts = _KEY.split(line[middles[-1].start() :].rstrip())
    pairs = list(zip(parts[1::2], parts[2::2], strict=True))
    keys = parts[1::2]
    if "WorkDir" not in keys or ("ReservationName" in keys and "ExitCode" not in keys):
        return None
    # A directory's name can look like fields: the true ones come first and last.
    directory = keys.index("WorkDir")
    resumes = max(at for at, key in enumerate(keys) if key in ("WorkDir", "ReservationName"))
    fields = dict(pairs[resumes:] + pairs[: directory + 1])
    if re.fullmatch(r"\d*:?", fields.get("ExitCode", "0:0")):  # the line is cut short
        return None
    row: Row = {column: fields.get(key) for key, column in _TEXT_COLUMNS.items()}
    row |= {
        "JobIDRaw": head[1],
        "JobID": display_id(
            head[1],
            (fields.get("ArrayJobId"), fields.get("ArrayTaskId")),
            (fields.get("HetJobId"), fields.get("HetJobOffset")),
        ),
        "User": head[2],
        "UID": head[3],
        "Group": head[4],
        "JobName": line[head.end() : middles[-1].start()],
        "State": _state(fields["JobState"]),
    }
    for name in ("Account", "QOS", "Cluster"):
        if row[name] in ("(null)", "unknown"):
            row[name] = None
    return row | kept_fields(fields, kept)


def read_json(piece: Piece, kept: tuple[str, ...]) -> Found:
    for line, raw in skip_title(piece, json_records(piece), _is_json_title):
        yield line, raw if isinstance(raw, Reject) else _of_json(raw, kept)


def _is_json_title(text: bytes) -> bool:
    return not text.startswith(b"{") and b'":' not in text


def _of_json(raw: bytes, kept: tuple[str, ...]) -> Row | Reject:
    source = as_text(raw).removeprefix("\ufeff")
    try:
        if len(raw) > MAX_RECORD_BYTES:
            raise ValueError(f"it is longer than the limit of {MAX_RECORD_BYTES // 2**20} MiB")
        job = json.loads(source.strip("\0"), strict=False)
        if not isinstance(job, dict) or "jobid" not in job:
            raise ValueError("it has no jobid")
    except (ValueError, RecursionError) as error:
        # Only the id is kept, because a record can hold the job's script.
        named = JSON_ID.search(source)
        payload = named[0].encode() if named else None
        return Reject(f"not a JSON record of jobcomp/kafka: {error}", payload)
    row: Row = {column: text(job.get(key)) for key, column in _JSON_COLUMNS.items()}
    for name in ("Submit", "Eligible", "Start", "End"):
        time = text(job.get(f"@{name.lower()}"))
        row[name] = f"{time}Z" if time and len(time) == len("2026-01-31T23:59:59") else time
    limit, state = number(job.get("time_limit")), text(job.get("state"))
    row |= {
        "JobID": display_id(
            row["JobIDRaw"],
            (text(job.get("array_job_id")), text(job.get("array_task_id"))),
            (text(job.get("het_job_id")), text(job.get("het_job_offset"))),
        ),
        "State": _state(state) if state or row["End"] else "RUNNING",
        "NodeList": text(job.get("nodes")) or ("(null)" if "nodes" in job else None),
        "Timelimit": f"{limit // 60}:{limit % 60}" if limit and limit < 2**31 else None,
    }
    return row | kept_fields(job, kept)


def _state(state: str | None) -> str | None:
    """A run that ended and left its job pending was requeued."""
    return "REQUEUED" if state == "PENDING" else state


def kept_fields(fields: Mapping[str, Any], kept: tuple[str, ...]) -> Row:
    if not kept:
        return {}
    known = {key.lower(): value for key, value in fields.items() if key.lower() not in NEVER_KEPT}
    return {KEPT + name: text(known.get(name.lower())) for name in kept}
