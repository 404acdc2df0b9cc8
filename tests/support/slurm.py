"""Writes Slurm's output for tests. Times are seconds after `T0`."""

import json
from datetime import UTC, datetime

from stream_svc.adapters.slurm.sacct import FORMAT

T0 = 1_790_000_000
SECOND = 1_000_000
_USUAL = {
    "Cluster": "c",
    "Partition": "batch",
    "User": "alice",
    "State": "COMPLETED",
    "ExitCode": "0:0",
    "Suspended": "00:00:00",
    "AllocTRES": "cpu=2,mem=1G,node=1",
    "NodeList": "n1",
    "JobName": "work",
}


def run(job_id=1, submit=0, start=10, end=70, **fields):
    """One row of sacct's, by column."""
    times = {"Submit": submit, "Eligible": submit, "Start": start, "End": end}
    texts = {name: "Unknown" if at is None else str(T0 + at) for name, at in times.items()}
    return _USUAL | {"JobID": str(job_id), "JobIDRaw": str(job_id)} | texts | fields


def sacct(*rows, columns=FORMAT, delimiter="|"):
    names = columns.split(",")
    lines = [names, *([row.get(name, "") for name in names] for row in rows)]
    return "".join(delimiter.join(line) + "\n" for line in lines).encode()


def message(job_id=1, submit=0, start=10, end=70, state="COMPLETED", **fields):
    """A record of jobcomp/kafka's. With no end, it is a start record."""
    record = {"jobid": job_id, "username": "alice", "cluster": "c", "nodes": "n1", "total_cpus": 2}
    for name, at in {"@submit": submit, "@start": start, "@end": end}.items():
        if at is not None:
            record[name] = datetime.fromtimestamp(T0 + at, UTC).strftime("%Y-%m-%dT%H:%M:%S")
    return json.dumps(record | {"state": state if end else None} | fields).encode() + b"\n"


def timeline(events):
    """Each event's name and time, in the order in which they apply."""
    pairs = [(event["event"], event["time"] / SECOND - T0) for event in events]
    return sorted(pairs, key=lambda pair: pair[1])
