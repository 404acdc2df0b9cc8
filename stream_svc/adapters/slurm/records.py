"""Records: what Slurm says of one run of a job, or of one step, whatever the format."""

from enum import IntEnum
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.adapters.kit.local_time import LocalTimes
from stream_svc.adapters.slurm import values
from stream_svc.adapters.slurm.hostlist import count_hosts
from stream_svc.adapters.slurm.job_states import RUN_ENDINGS, StateMapping, map_state
from stream_svc.adapters.slurm.text_columns import KEPT, TextColumns, first_known
from stream_svc.adapters.slurm.times import read_durations, read_times
from stream_svc.columnar.arrays import Floats, Mask, as_arrow, as_mask, is_set, lengths
from stream_svc.model.tables import DOUBLE, EVENT, INT, LONG, TEXT

DEFAULT_CLUSTER = "slurm"
JOB_ID = r"[0-9]{1,10}(?:_[0-9]{1,10}|_\[[0-9,:%.x\-A-Fa-f]+\]?|\+[0-9]{1,5})?(?:\.[\w+.\-]+)?"
_NO_NODES = frozenset(("none assigned", "(null)", "none"))


class Origin(IntEnum):
    """Of two records of one run that are equally far on, the lower is believed."""

    SACCT = 0
    SACCT_JSON = 1
    JOBCOMP = 2
    SQUEUE = 3


AS_IN_EVENTS = (
    *("cluster", "job_id", "queue", "job_set", "owner", "account", "name", "priority_class"),
    *("cpu", "memory_bytes", "gpu", "num_nodes", "time_limit_seconds", "gpu_type", "billing_units"),
)
OF_THE_ENDING = ("reason", "exit_code", "cpu_seconds_used", "memory_used_bytes")
RECORD = pa.schema(
    [
        *(EVENT.field(name) for name in (*AS_IN_EVENTS, *OF_THE_ENDING, "labels", "event")),
        *((name, LONG) for name in ("submit", "eligible", "start", "end", "line")),
        *((name, DOUBLE) for name in ("elapsed", "suspended")),
        *((name, INT) for name in ("host_count", "origin", "source")),
        ("nodes", TEXT),
    ]
)
"""`event` is the last that the record implies. Times are in seconds; `start` is null if it never
ran, and `end` if it has not ended."""


def parse_records(
    texts: TextColumns, cluster: str | None, local: LocalTimes
) -> tuple[dict[str, Any], Mask]:
    """The columns that the text gives, and which rows are steps. Bad rows go in its `problems`."""
    columns, is_step = _identity(texts, cluster)
    mappings, places = texts.distinct("State", map_state)
    events, reasons = zip(*(found or StateMapping("submitted") for found in mappings), strict=True)
    event = np.array(events)[places]
    has_ended = np.isin(events, RUN_ENDINGS)[places]
    used = read_durations(texts, "TotalCPU")
    labels = {
        "display_id": texts.text("JobID", "JobIDRaw"),
        "native_state": pc.if_else(has_ended, texts.text("State"), None),
        "group": texts.text("Group"),
    }
    labels |= {n.removeprefix(KEPT): texts.text(n) for n in texts.columns if n.startswith(KEPT)}
    columns |= _resources(texts) | _run(texts, local, event, has_ended, is_step)
    columns |= _ending(texts, event, *(pa.array(x, TEXT).take(places) for x in (events, reasons)))
    columns |= {
        "queue": texts.text("Partition"),
        "owner": texts.text("User", "UID"),
        "account": texts.text("Account"),
        "name": texts.text("JobName"),
        "priority_class": texts.text("QOS"),
        "time_limit_seconds": first_known(
            *(texts.numbers(name, values.limit_seconds) for name in ("Timelimit", "TimelimitRaw"))
        ),
        # Without its steps, as with `sacct -X`, a job's total reads 0.
        "cpu_seconds_used": np.where(used > 0, used, np.nan),
        "memory_used_bytes": _as_integers(texts.numbers("MaxRSS", values.size_bytes)),
        "labels": _as_maps(labels, texts.size),
    }
    return columns, is_step


def _identity(texts: TextColumns, cluster: str | None) -> tuple[dict[str, Any], Mask]:
    names = [name for name in ("JobIDRaw", "JobID") if name in texts.columns] or ["JobID"]
    for name in names:
        is_id = as_mask(pc.ascii_is_decimal(texts[name])) & (lengths(texts[name]) <= 10)
        is_id[~is_id] = as_mask(pc.match_substring_regex(texts[name].filter(~is_id), f"^{JOB_ID}$"))
        texts.refuse(~is_id, name, "is not a job id, such as 12, 12_3 or 12.batch")
    job_id, shown = texts[names[0]], texts[names[-1]]
    is_step = as_mask(pc.match_substring(job_id, ".")) & ~as_mask(pc.match_substring(job_id, ".."))
    if is_step.any():
        job_id = pc.if_else(is_step, pc.list_element(pc.split_pattern(job_id, "."), 0), job_id)
    leader = pc.list_element(pc.split_pattern(pc.replace_substring(shown, "+", "_"), "_"), 0)
    named = pa.repeat(cluster, texts.size) if cluster else texts.text("Cluster")
    return {
        "cluster": named.fill_null(DEFAULT_CLUSTER),
        "job_id": job_id,
        "job_set": pc.if_else(lengths(leader) < lengths(shown), leader, None),
    }, is_step


def _run(
    texts: TextColumns, local: LocalTimes, event: np.ndarray, has_ended: Mask, is_step: Mask
) -> dict[str, Any]:
    elapsed = read_durations(texts, "Elapsed" if "Elapsed" in texts.columns else "ElapsedRaw")
    suspended = texts.numbers("Suspended", values.seconds)
    span = elapsed + np.nan_to_num(suspended)
    submit, eligible, start, end = read_times(texts, local, span, ~is_step)
    hosts = texts.numbers("NodeList", _host_count)
    end[~has_ended] = np.nan
    # Cancelled while pending, a job is given its end as its start.
    no_sign_of_a_run = np.isnan(hosts) & (event == "cancelled") & (start == end)
    start[(event == "submitted") | (hosts == 0) | no_sign_of_a_run] = np.nan
    texts.refuse(has_ended & np.isnan(end) & ~is_step, "End", "is unknown, though the job ended")
    texts.refuse((end < start) & ~is_step, "End", "is before the start")
    ran = (event == "running") | ((event == "succeeded") & (hosts > 0))
    texts.refuse(ran & np.isnan(start) & ~is_step, "Start", "is unknown, though the job ran")
    texts.refuse((event == "submitted") & np.isnan(submit) & ~is_step, "Submit", "is unknown")
    submit[submit > first_known(start, end)] = np.nan
    # Elapsed leaves suspension out. It can differ by a second for no reason.
    unexplained = np.where(end - start - elapsed > 1, end - start - elapsed, np.nan)
    return {
        "submit": _as_integers(submit),
        "eligible": _as_integers(eligible),
        "start": _as_integers(start),
        "end": _as_integers(end),
        "elapsed": elapsed,
        "suspended": first_known(suspended, unexplained),
        "nodes": pc.if_else(hosts > 0, texts["NodeList"], None),
        "host_count": _as_integers(hosts, INT),
    }


@values.cached
def _host_count(text: str) -> float | None:
    if text.lower() in _NO_NODES:
        return 0
    return None if text.lower() in values.NOTHING else count_hosts(text)


def _resources(texts: TextColumns) -> dict[str, Any]:
    """What was allocated; else what was asked for."""

    def counts(*names: str) -> list[Floats]:
        return [texts.numbers(name, values.count) for name in names]

    given, asked = (texts.tuples(name, values.resources) for name in ("AllocTRES", "ReqTRES"))
    given_cpu, given_memory, given_gpu, given_nodes, given_billing = given
    asked_cpu, asked_memory, asked_gpu, asked_nodes, asked_billing = asked
    cpu = first_known(given_cpu, *counts("AllocCPUS", "NCPUS"), asked_cpu, *counts("ReqCPUS"))
    nodes = first_known(
        given_nodes, *counts("NNodes", "AllocNodes"), asked_nodes, *counts("ReqNodes")
    )
    in_all, per_cpu, per_node = texts.tuples("ReqMem", values.requested_memory)
    memory = first_known(given_memory, asked_memory, in_all, per_cpu * cpu, per_node * nodes)
    texts.refuse(memory >= 2**62, "ReqMem", "is too large")
    is_allocated = ~np.isnan(given_cpu)
    asked_gpu[is_allocated] = asked_billing[is_allocated] = np.nan
    gpu = first_known(given_gpu, texts.numbers("AllocGRES", values.gres_gpus), asked_gpu)
    return {
        "cpu": cpu,
        "memory_bytes": _as_integers(np.where(memory < 2**62, memory, np.nan)),
        "gpu": gpu,
        "num_nodes": _as_integers(nodes, INT),
        "gpu_type": _gpu_type(texts, gpu),
        "billing_units": first_known(given_billing, asked_billing),
    }


def _gpu_type(texts: TextColumns, gpu: Floats) -> pa.Array:
    """From the first list that has a model for all of the GPUs: a site may track only some."""
    choices = []
    for name, parse in (
        ("AllocTRES", values.tres_gpu_type),
        ("AllocGRES", values.gres_gpu_type),
        ("ReqTRES", values.tres_gpu_type),
    ):
        parsed, places = texts.distinct(name, parse)
        models, counts = zip(*(found or (None, 0) for found in parsed), strict=True)
        is_whole = np.array(counts)[places] >= gpu
        choices.append(pc.if_else(is_whole, pa.array(models, TEXT).take(places), None))
    return pc.coalesce(*choices)


def _ending(
    texts: TextColumns, event: np.ndarray, events: pa.Array, reasons: pa.Array
) -> dict[str, Any]:
    """Only a job that ended by itself has an exit code: the formats disagree about the others'."""
    code, signal = texts.tuples("ExitCode", values.exit_status)
    by_itself = (event == "succeeded") | as_mask(pc.equal(reasons, "error"))
    status = np.where(by_itself, np.where(signal > 0, 128 + signal, code), np.nan)
    status[(event == "failed") & (status == 0)] = np.nan
    reasons = pc.if_else(status > 0, pc.if_else(signal > 0, "signal", "error"), reasons)
    return {
        "event": pc.if_else(status > 0, "failed", events),
        "reason": reasons,
        "exit_code": _as_integers(status, INT),
    }


def _as_integers(numbers: Floats, type_: pa.DataType = LONG) -> pa.Array:
    return as_arrow(np.nan_to_num(numbers, nan=-1).astype(f"int{type_.bit_width}"), type_)


def _as_maps(columns: dict[str, pa.Array], size: int) -> pa.Array:
    present = np.stack([is_set(column) for column in columns.values()], axis=1)
    rows, keys = np.nonzero(present)
    return pa.MapArray.from_arrays(
        np.append(0, present.sum(axis=1).cumsum()).astype(np.int32),
        pa.array(list(columns), TEXT).take(keys),
        pa.concat_arrays(list(columns.values())).take(keys * size + rows),
    )
