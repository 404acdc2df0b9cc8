"""The metrics of IceCube's HTCondor exporter, observed once for each job that ends."""

import json
import math
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from stream_svc.engine.outputs import BatchResult
from stream_svc.errors import SettingsError
from stream_svc.metrics.catalog import Metric, MetricType
from stream_svc.metrics.grouping import Groups, Labels, label_value
from stream_svc.metrics.recorder import Recorder
from stream_svc.stream.trackers.tracker import Tracker

_FREE_LABELS = (
    *("owner", "schedd", "GPUDeviceName", "IceProdDataset", "IceProdTaskName"),
    *("MATCH_EXP_JOBGLIDEIN_ResourceName", "site"),
)
_GIB_BUCKETS = (1, 2, 3, 4, 6, 8, 12, 20, 40)
_OF_A_JOB = ["cluster", "job_id", "owner", "state", "cpu", "gpu", "memory_bytes", "node", "labels"]


def _metric(name: str, kind: MetricType, doc: str, buckets: tuple[float, ...] = ()) -> Metric:
    return Metric(name, kind, doc, ("usage", "kind"), False, _FREE_LABELS, buckets, "condor_job_")


METRICS = (
    _metric("count_total", "counter", "Jobs that ended."),
    _metric("walltime_hours_total", "counter", "Their committed hours, or their last run's."),
    _metric("resource_hours_total", "counter", "Those hours times GPUs, or else CPUs."),
    _metric("resource_req", "histogram", "GPUs requested, or else CPUs.", (1, 2, 3, 4, 8, 16)),
    _metric("mem_req", "histogram", "GiB requested.", _GIB_BUCKETS),
    _metric("mem_used", "histogram", "GiB resident.", _GIB_BUCKETS),
)


class IceCubeMetrics(Tracker):
    side_state_name = "icecube"

    def __init__(self, recorder: Recorder, sites: Mapping[str, str], saved: bytes | None) -> None:
        self._recorder, self._sites = recorder, sites
        stored = msgspec.json.decode(saved or b"[]", type=list[tuple[tuple[str, str], float]])
        self._last_run_seconds = dict(stored)
        """Of the open jobs that have had a run."""
        self._changed = False

    def observe(self, result: BatchResult, wall: int) -> dict[str, pa.RecordBatch]:
        groups: dict[Labels, int] = {}
        of_row, values = [], []
        for job, last_run_seconds in self._with_last_runs(result):
            attributes = {key.lower(): value for key, value in job["labels"] if value}
            if attributes.get("dagman") != "true":
                labels, numbers = self._measure(job, attributes, last_run_seconds)
                of_row.append(groups.setdefault(labels, len(groups)))
                values.append(numbers)
        for metric, column in zip(METRICS, np.array(values, np.float64).T, strict=False):
            record = self._recorder.distribute if metric.buckets else self._recorder.add_up
            record(metric, Groups(list(groups), np.array(of_row)), column)
        return {}

    def save(self, wall: int) -> bytes | None:
        changed, self._changed = self._changed, False
        return msgspec.json.encode(list(self._last_run_seconds.items())) if changed else None

    def _with_last_runs(self, result: BatchResult) -> list[tuple[dict[str, Any], float]]:
        """The ended jobs. An id can be reused within a batch, so runs and ends go by time."""
        runs, jobs = result.rows["runs"].as_batch(), result.rows["jobs"].as_batch()
        ran = runs.filter(runs["started_at"].is_valid())
        timeline = sorted(
            [
                *_by_end(ran, 0, ["cluster", "job_id", "run_seconds", "suspended_seconds"]),
                *_by_end(jobs, 1, _OF_A_JOB),
            ],
            key=lambda entry: entry[:2],
        )
        ended = []
        for _, is_job, row in timeline:
            key, self._changed = (row["cluster"], row["job_id"]), True
            if is_job:
                ended.append((row, self._last_run_seconds.pop(key, 0)))
            else:
                self._last_run_seconds[key] = (row["run_seconds"] or 0) + row["suspended_seconds"]
        return ended

    def _measure(
        self, job: dict[str, Any], attributes: dict[str, str], last_run_seconds: float
    ) -> tuple[Labels, tuple[float, ...]]:
        def amount(attribute: str, otherwise: float | None) -> float:
            """NaN if it is unknown, which is then not observed."""
            try:
                if 0 <= (number := float(attributes[attribute])) < math.inf:
                    return number
            except (KeyError, ValueError):
                pass
            return math.nan if otherwise is None else otherwise

        gpus = amount("requestgpus", job["gpu"] or 0)
        units = gpus or amount("requestcpus", job["cpu"])
        hours = (amount("committedtime", 0) or last_run_seconds) / 3600
        asked_mib = amount("requestmemory", job["memory_bytes"] and job["memory_bytes"] / 2**20)
        resource = attributes.get("match_exp_jobglidein_resourcename") or attributes.get(
            "machineattrglidein_site0", "other"
        )
        labels = (
            job["owner"] or "",
            attributes.get("globaljobid", job["cluster"]).partition("#")[0],
            attributes.get("machineattrgpus_devicename0", "None") if gpus else "None",
            attributes.get("iceproddataset", "None"),
            attributes.get("iceprodtaskname", "None"),
            resource,
            self._site(resource, attributes.get("lastremotehost") or job["node"] or ""),
            "goodput" if job["state"] == "succeeded" else "badput",
            "GPU" if gpus else "CPU",
        )
        used_gib = amount("residentsetsize_raw", 0) / 2**20
        numbers = (1, hours, hours * units, units, asked_mib / 1024, used_gib)
        return tuple(map(label_value, labels)), numbers

    def _site(self, resource: str, host: str) -> str:
        """The longest domain of the host that is in the table will do."""
        parts = host.rpartition("@")[2].lower().split(".")
        keys = [resource.lower(), *(".".join(parts[at:]) for at in range(len(parts)))]
        return next((self._sites[key] for key in keys if key in self._sites), "other")


def _by_end(
    rows: pa.RecordBatch, rank: int, columns: list[str]
) -> list[tuple[int, int, dict[str, Any]]]:
    ends = rows["ended_at"].cast(pa.int64()).to_pylist()
    return [(at, rank, row) for at, row in zip(ends, rows.select(columns).to_pylist(), strict=True)]


def sites_in(path: Path | None) -> dict[str, str]:
    """By resource name or domain, in lower case."""
    if path is None:
        return {}
    try:
        text = path.read_text(encoding="utf-8-sig")
        table = json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text)
        return {name.lower(): site for name, site in _entries(table, "")}
    except OSError as error:
        raise SettingsError(f"--icecube-sites: cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise SettingsError(f'--icecube-sites: {path} must hold NAME = "SITE": {error}') from None


def _entries(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for name, value in table.items():
        if isinstance(value, dict):  # how TOML reads a domain with no quotes around it
            yield from _entries(value, f"{prefix}{name}.")
        elif isinstance(value, str):
            yield prefix + name, value
        else:
            raise ValueError(f"the site of {prefix}{name} is not text")
