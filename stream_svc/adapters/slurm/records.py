"""Records: what Slurm says of one run of a job, or of one step, whatever the format."""

from enum import IntEnum
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.adapters.kit.local_time import LocalTimes
from stream_svc.adapters.slurm import values
from stream_svc.adapters.slurm.hostlist import count_hosts
from stream_svc.adapters.slurm.identity import read_identity
from stream_svc.adapters.slurm.job_states import RUN_ENDINGS, StateMapping, map_state
from stream_svc.adapters.slurm.text_columns import KEPT, TextColumns, as_integers, first_known
from stream_svc.adapters.slurm.times import read_durations, read_times
from stream_svc.adapters.slurm.usage import read_usage
from stream_svc.columnar.arrays import Floats, Mask, as_mask, is_set
from stream_svc.model.tables import DOUBLE, EVENT, INT, LONG, TEXT

NO_START = "a job ran, but has neither a Start nor an Elapsed, so its hours are unknown"
NO_END = "a job ended, but has no End, so Start and Elapsed were taken for it"
TOO_LONG = "a job's Elapsed is longer than the time from its Start to its End, which was billed"
NO_CPUS = "a job ran, but has no count of CPUs, so its CPU hours are unknown"
TRUNCATED = (
    "a running job has an End, as in an export with --truncate, which makes the hours of jobs that "
    "cross its edges wrong; export again without it, and import that with --replace"
)
_HOUR = 3600
_NO_NODES = frozenset(("none assigned", "(null)", "none"))


class Origin(IntEnum):
    """Of two records of one run that are equally far on, the lower is believed."""

    SACCT = 0
    SACCT_JSON = 1
    JOBCOMP = 2
    SQUEUE = 3


OF_THE_ALLOCATION = (
    *("queue", "account", "priority_class", "cpu", "memory_bytes", "gpu", "num_nodes"),
    *("time_limit_seconds", "gpu_type", "billing_units"),
)
AS_IN_EVENTS = ("cluster", "job_id", "job_set", "owner", "name", *OF_THE_ALLOCATION)
OF_THE_ENDING = ("reason", "exit_code", "cpu_seconds_used", "memory_used_bytes")
RECORD = pa.schema(
    [
        *(EVENT.field(name) for name in (*AS_IN_EVENTS, *OF_THE_ENDING, "labels", "event")),
        *((name, LONG) for name in ("submit", "eligible", "start", "end", "line")),
        *((name, DOUBLE) for name in ("elapsed", "suspended")),
        *((name, INT) for name in ("host_count", "elements", "origin", "source")),
        ("nodes", TEXT),
    ]
)
"""`event` is the last that the record implies. Times are in seconds; `start` is null if it never
ran, and `end` if it has not ended. `elements` is 1 unless it has an array's range."""


def parse_records(
    texts: TextColumns, cluster: str | None, local: LocalTimes
) -> tuple[dict[str, Any], Mask]:
    """The columns that the text gives, and which rows are steps. Bad rows go in its `problems`."""
    columns, is_step = read_identity(texts, cluster)
    mappings, places = texts.distinct("State", map_state)
    texts.insist(~is_step, "State")
    events, reasons = zip(*(found or StateMapping("submitted") for found in mappings), strict=True)
    event = np.array(events)[places]
    has_ended = np.isin(events, RUN_ENDINGS)[places]
    limit = first_known(
        *(texts.numbers(name, values.limit_seconds) for name in ("Timelimit", "TimelimitRaw"))
    )
    labels = {
        "display_id": columns.pop("display_id"),
        "native_state": pc.if_else(has_ended, texts.text("State"), None),
        "group": texts.text("Group"),
    }
    labels |= {n.removeprefix(KEPT): texts.text(n) for n in texts.columns if n.startswith(KEPT)}
    columns |= _resources(texts) | _run(texts, local, event, limit, is_step) | read_usage(texts)
    if not texts.columns.keys().isdisjoint(("AllocTRES", "AllocCPUS", "NCPUS")):
        texts.warn(is_set(columns["start"]) & np.isnan(columns["cpu"]) & ~is_step, NO_CPUS)
    columns |= _ending(texts, event, *(pa.array(x, TEXT).take(places) for x in (events, reasons)))
    columns |= {
        "queue": texts.text("Partition"),
        "owner": texts.text("User", "UID"),
        "account": texts.text("Account"),
        "name": texts.text("JobName"),
        "priority_class": texts.text("QOS"),
        "time_limit_seconds": limit,
        "labels": _as_maps(labels, texts.size),
    }
    return columns, is_step


def _run(
    texts: TextColumns, local: LocalTimes, event: np.ndarray, limit: Floats, is_step: Mask
) -> dict[str, Any]:
    """Elapsed is what Slurm itself bills, so it fills in a missing time, and outweighs the span."""
    elapsed = first_known(*(read_durations(texts, name) for name in ("Elapsed", "ElapsedRaw")))
    suspended = texts.numbers("Suspended", values.seconds)
    span = np.round(elapsed + np.nan_to_num(suspended))
    submit, eligible, start, end = read_times(texts, local, span, ~is_step)
    hosts = texts.numbers("NodeList", _host_count)
    has_ended = np.isin(event, RUN_ENDINGS) & ~is_step
    # squeue gives a running job an End too, but that is when its limit will be reached.
    is_cut = (event == "running") & (end > start) & ~(np.abs(end - start - span) > 1)
    texts.warn(is_cut & ~is_step, TRUNCATED)
    end[~has_ended] = np.nan
    # Cancelled while pending, a job is given its end as its start.
    no_sign_of_a_run = np.isnan(hosts) & (event == "cancelled") & (start == end)
    never_ran = (event == "submitted") | (hosts == 0) | no_sign_of_a_run
    start[never_ran] = np.nan
    ran = ~never_ran & ((hosts > 0) | (elapsed > 0) | np.isin(event, ("running", "succeeded")))

    # sacct counts Elapsed from 1970 if it has no start, and up to now if it has no end.
    is_credible = end - span >= first_known(submit, np.full(texts.size, 24 * _HOUR))
    # With the wrong zone, a change of the clocks takes an hour out of the span.
    lacks_an_hour = np.abs(span - (end - start) - _HOUR) <= 1
    start = np.where(ran & ((np.isnan(start) & is_credible) | lacks_an_hour), end - span, start)
    lacks_end = has_ended & np.isnan(end) & (start + span > 0) & ~(elapsed > limit + _HOUR)
    end = np.where(lacks_end, start + span, end)

    lacks_start = ran & np.isnan(start) & ~is_step
    is_undated = np.isnan(first_known(submit, start, end)) & ~is_step
    texts.insist(has_ended & np.isnan(end), "End")
    texts.insist(lacks_start, "Start")
    texts.insist(is_undated, "Submit")
    texts.refuse(has_ended & np.isnan(end), "End", "is unknown, though the job ended")
    texts.refuse(end < start, "End", "is before the start")
    texts.refuse(is_undated, "Submit", "is unknown")
    submit[submit > first_known(start, end)] = np.nan
    idle = end - start - elapsed  # it can be off by a second for no reason
    texts.warn(lacks_start, NO_START)
    texts.warn(lacks_end, NO_END)
    texts.warn(idle < -1, TOO_LONG)
    is_unexplained = np.abs(idle.clip(0) - np.nan_to_num(suspended)) > 1
    return {
        "submit": as_integers(submit),
        "eligible": as_integers(eligible),
        "start": as_integers(start),
        "end": as_integers(end),
        "elapsed": elapsed,
        "suspended": np.where(is_unexplained, idle.clip(0), suspended),
        "nodes": pc.if_else(hosts > 0, texts["NodeList"], None),
        "host_count": as_integers(hosts, INT),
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
    texts.doubt(memory >= 2**62, "ReqMem", "is too large")
    is_allocated = ~np.isnan(given_cpu)
    asked_gpu[is_allocated] = asked_billing[is_allocated] = np.nan
    gpu = first_known(given_gpu, texts.numbers("AllocGRES", values.gres_gpus), asked_gpu)
    return {
        "cpu": cpu,
        "memory_bytes": as_integers(np.where(memory < 2**62, memory, np.nan)),
        "gpu": gpu,
        "num_nodes": as_integers(nodes, INT),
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
        "exit_code": as_integers(status, INT),
    }


def _as_maps(columns: dict[str, pa.Array], size: int) -> pa.Array:
    present = np.stack([is_set(column) for column in columns.values()], axis=1)
    rows, keys = np.nonzero(present)
    return pa.MapArray.from_arrays(
        np.append(0, present.sum(axis=1).cumsum()).astype(np.int32),
        pa.array(list(columns), TEXT).take(keys),
        pa.concat_arrays(list(columns.values())).take(keys * size + rows),
    )
