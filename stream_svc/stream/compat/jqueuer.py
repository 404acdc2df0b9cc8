"""JQueuer's metrics. An experiment is a job set."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakSet

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.columnar.arrays import as_ints, with_column
from stream_svc.engine.engine import Engine
from stream_svc.engine.outputs import BatchResult
from stream_svc.metrics import catalog
from stream_svc.metrics.catalog import Output
from stream_svc.metrics.grouping import Labels
from stream_svc.metrics.recorder import Recorder
from stream_svc.metrics.samples import Readings, Sample, tags_of
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.stream.compat import jqueuer_catalog as names
from stream_svc.stream.trackers.job_sets import JobSets, SetKey, as_seconds, with_job_sets
from stream_svc.stream.trackers.tracker import ReadTime, Tracker

Row = dict[str, Any]
TagValues = dict[str, str]

_NAMING = ["cluster", "job_set", "job_id", "task_id"]
_ENDINGS = {"succeeded": "accomplished", "failed": "failed", "cancelled": None, "lost": None}
_IN_THE_SAME_RUN = ("suspended", "resumed")
_OBSERVED = {
    name: replace(metric, kind="histogram")
    for name, metric in names.OF_MEMBERS.items()
    if name.endswith("running_timestamp")
}


class Experiment(msgspec.Struct):
    heard_at: int = 0
    """By the wall clock."""
    series: dict[str, dict[str, float]] = {}
    """By metric, and then by `series_key`."""
    open: dict[str, dict[str, str] | None] = {}
    """Its open jobs and tasks, with the tags under which each is running, if it is."""

    def __len__(self) -> int:
        return sum(map(len, self.series.values()))


def _series_key(labels: tuple[str | None, ...]) -> str:
    return msgspec.json.encode(labels).decode()


_labels_of: Callable[[str], Labels] = msgspec.json.Decoder(Labels).decode


@dataclass
class JQueuer:
    """What a replica's streams share."""

    recorder: Recorder
    max_series: int
    ttl_micros: int
    streams: "WeakSet[JQueuerMetrics]" = field(default_factory=WeakSet)


class JQueuerMetrics(Tracker):
    """The series of each job and task. Scaling policies count them, so they are stored."""

    side_state_name = "jqueuer"

    def __init__(
        self, profile: JQueuer, engine: Engine, sets: JobSets, saved: bytes | None
    ) -> None:
        self._profile, self._engine, self._sets = profile, engine, sets
        stored = msgspec.json.decode(saved or b"[]", type=list[tuple[SetKey, Experiment]])
        self._experiments = dict(stored)
        self.series_count = sum(map(len, self._experiments.values()))
        profile.streams.add(self)
        self._changed = False
        # Of the batch in hand.
        self._samples: list[Sample] = []
        self._most_series = self._dropped = 0

    def observe(self, result: BatchResult, wall: int) -> dict[str, pa.RecordBatch]:
        recorder = self._profile.recorder
        self._expire(wall)
        in_all = sum(stream.series_count for stream in list(self._profile.streams))
        self._most_series = self._profile.max_series - in_all + self.series_count
        ended = {
            _ending(row): row for table in ("tasks", "jobs") for row in self._ended(result, table)
        }
        events = result.rows["events"].as_batch()
        rows = self._described(events.filter(pc.not_equal(events["event"], "usage")))
        for event in rows:
            if event["event"] in _ENDINGS and not event["late"]:
                event |= ended.pop(_ending(event), {})
        # The rest were lost, or ended with their job, which is no event.
        rows += [row | {"event": "lost", "late": False} for row in ended.values()]
        for row in sorted(rows, key=lambda row: row["micros"]):
            self._follow(row, wall)
        for row in self._runs_of_late_members(events):
            known = self._experiments.get((row["cluster"], row["job_set"]))
            if not (known and known.open.get(_series_key((row["job_id"], None)))):
                self._follow(row, wall)

        samples, self._samples = self._samples, []
        if recorder.unsent and (no_room := recorder.unsent.add(samples)):
            recorder.count(catalog.PUSH_DROPPED, "dogstatsd", by=no_room)
        if self._dropped:
            recorder.count(catalog.DROPPED_SERIES, "jqueuer", by=self._dropped)
            self._dropped = 0
        return {}

    def save(self, wall: int) -> bytes | None:
        self._expire(wall)
        changed, self._changed = self._changed, False
        return msgspec.json.encode(list(self._experiments.items())) if changed else None

    def read(self, at: ReadTime, output: Output) -> Readings:
        readings: Readings = defaultdict(dict)
        # Each copy is made in one step, which the engine's thread cannot interrupt.
        for experiment in list(self._experiments.values()) * (output == "prometheus"):
            if not self._has_expired(experiment, at.wall):
                for name, values in experiment.series.copy().items():
                    series = {_labels_of(key): value for key, value in values.copy().items()}
                    readings[names.OF_MEMBERS[name]] |= series
        for progress in self._sets.progress(at):
            declared = progress.stored.declared
            for metric, value in (
                (names.START, as_seconds(progress.stored.first_declared_at)),
                (names.DEADLINE, as_seconds(declared.deadline_at)),
                (names.NOW, as_seconds(at.now)),
                (names.END, as_seconds(progress.ended_at)),
                (names.REPLICAS_MIN, declared.replicas_min),
                (names.REPLICAS_MAX, declared.replicas_max),
                (names.REPLICAS_RUNNING, declared.replicas_running),
                (names.REPLICAS_NEEDED, progress.replicas_needed),
                (names.TASK_SECONDS, as_seconds(progress.task_micros)),
            ):
                if value is not None:
                    readings[metric][declared.job_set, declared.service_name or ""] = value
        return readings

    def _has_expired(self, experiment: Experiment, wall: int) -> bool:
        return not experiment.open and wall - experiment.heard_at > self._profile.ttl_micros

    def _expire(self, wall: int) -> None:
        for key in [key for key, one in self._experiments.items() if self._has_expired(one, wall)]:
            self.series_count -= len(self._experiments.pop(key))
            self._changed = True

    def _runs_of_late_members(self, events: pa.RecordBatch) -> list[Row]:
        """As `running` events. A job can start before the `submitted` that names its set comes."""
        rows = events.filter(events["late"])
        rows = rows.filter(pc.and_(pc.equal(rows["event"], "submitted"), rows["task_id"].is_null()))
        if not len(rows):
            return []
        for name, source in (("time", "open_started_at"), ("node", "node"), ("worker", "worker")):
            rows = with_column(rows, name, self._engine.state.of_jobs(rows, source))
        running = self._described(rows.filter(rows["time"].is_valid()))
        return [row | {"event": "running", "late": False} for row in running]

    def _described(self, events: pa.RecordBatch) -> list[Row]:
        rows = self._of_experiments(events)
        jobs_labels = self._engine.state.of_jobs(rows, "labels")
        services = (
            pc.map_lookup(m, "service_name", "first") for m in (rows["labels"], jobs_labels)
        )
        rows = rows.append_column("service_name", pc.coalesce(*services))
        return _plain(rows, "time", ["event", "late", "node", "worker", "service_name"])

    def _ended(self, result: BatchResult, table: str) -> list[Row]:
        rows = result.rows[table].as_batch()
        if table == "jobs":
            rows = rows.append_column("task_id", pa.nulls(len(rows), pa.string()))
        return _plain(self._of_experiments(rows), "ended_at", ["run_seconds"])

    def _of_experiments(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        rows = with_job_sets(rows, self._engine.state)
        return rows.filter(rows["job_set"].is_valid())

    def _follow(self, row: Row, wall: int) -> None:
        event, seconds = row["event"], row["micros"] / MICROS_PER_SECOND
        if event in _IN_THE_SAME_RUN or (row["late"] and event != "submitted"):
            return
        key = (row["cluster"], row["job_set"])
        if key not in self._experiments and self._has_no_room():
            self._dropped += 1
            return
        experiment = self._experiments.setdefault(key, Experiment())
        experiment.heard_at, self._changed = wall, True
        member, tags = _series_key((row["job_id"], row["task_id"])), self._tags(row)

        if event == "submitted":
            for name in ("added", "added_timestamp"):
                self._set(experiment, name, tags, seconds, replacing=not row["late"])
            if row["late"]:
                return
        if running_as := experiment.open.pop(member, None):
            self._set(experiment, "running", running_as, 0)
            self._send(f"{_subject(tags)}_running_timestamp", running_as, seconds)
        if event == "running":
            for name in ("started", "running"):
                self._set(experiment, name, tags, 1)
                self._set(experiment, f"{name}_timestamp", tags, seconds)
        if event not in _ENDINGS:
            experiment.open[member] = tags if event == "running" else None
        elif ending := _ENDINGS[event]:
            self._set(experiment, ending, tags, 1)
            self._set(experiment, f"{ending}_timestamp", tags, seconds)
            if row.get("run_seconds") is not None:
                self._set(experiment, f"{ending}_duration", tags, row["run_seconds"])

    def _tags(self, row: Row) -> TagValues:
        declared = self._sets.declared.get((row["cluster"], row["job_set"]))
        return {
            "node_id": row.get("node") or "",
            "experiment_id": row["job_set"],
            "service_name": row.get("service_name")
            or (declared and declared.declared.service_name)
            or "",
            "qworker_id": row.get("worker") or "",
            "job_id": row["job_id"],
            "task_id": row["task_id"] or "",
        }

    def _set(
        self,
        experiment: Experiment,
        name: str,
        tags: TagValues,
        value: float,
        replacing: bool = True,
    ) -> None:
        name = f"{_subject(tags)}_{name}"
        key = _series_key(tuple(tags[label] for label in names.OF_MEMBERS[name].own_labels))
        values = experiment.series.setdefault(name, {})
        if key not in values and self._has_no_room():
            self._dropped += 1
        elif key not in values or replacing:
            self.series_count += key not in values
            values[key] = value
            self._send(name, tags, value)

    def _has_no_room(self) -> bool:
        return self.series_count >= self._most_series

    def _send(self, name: str, tags: TagValues, value: float) -> None:
        if self._profile.recorder.unsent:
            metric = _OBSERVED.get(name) or names.OF_MEMBERS[name]
            labels = tuple(tags[label] for label in metric.own_labels)
            self._samples.append(Sample(metric, tags_of(metric.own_labels, labels), value))


def _subject(tags: TagValues) -> str:
    return "task" if tags["task_id"] else "job"


def _ending(row: Row) -> tuple[Any, ...]:
    return row["cluster"], row["job_id"], row["task_id"], row["micros"]


def _plain(rows: pa.RecordBatch, time_column: str, columns: list[str]) -> list[Row]:
    micros = pa.array(as_ints(rows[time_column]))
    plain: list[Row] = rows.select(_NAMING + columns).append_column("micros", micros).to_pylist()
    return plain
