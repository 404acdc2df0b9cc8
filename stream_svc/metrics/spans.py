"""Jobs as traces: the rows that wait to be sent, and the spans that they become.

Ids follow from the rows, so a job's spans find each other across restarts with no state.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
from xxhash import xxh3_64_intdigest, xxh3_128_intdigest

from stream_svc.model.event import MICROS_PER_SECOND

_MOST_WAITING_BYTES, _ROWS_AT_ONCE = 128 * 2**20, 1000
_FAILURES = ("failed", "lost")
_Row = dict[str, Any]


class TracedRows(NamedTuple):
    """What one batch ended. Times are integers.

    In all but `jobs`, `open_since` is the submission of the job that is still open under that id.
    """

    jobs: pa.RecordBatch
    waits: pa.RecordBatch
    runs: pa.RecordBatch
    tasks: pa.RecordBatch

    @property
    def span_count(self) -> int:
        return sum(map(len, self))

    @property
    def nbytes(self) -> int:
        return sum(rows.nbytes for rows in self)


class Span(NamedTuple):
    name: str
    trace_id: int
    span_id: int
    parent_id: int | None
    start_micros: int
    end_micros: int
    attributes: dict[str, Any]
    failure: str | None


class UnsentSpans:
    """One thread may add while another takes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: deque[TracedRows] = deque()
        self._bytes = 0
        self._begun: Iterator[Span] = iter(())

    def add(self, rows: TracedRows) -> bool:
        """False if there is no room."""
        with self._lock:
            if has_room := self._bytes < _MOST_WAITING_BYTES:
                self._waiting.append(rows)
                self._bytes += rows.nbytes
            return has_room

    def take(self, most: int) -> list[Span]:
        spans = list(islice(self._begun, most))
        while len(spans) < most and self._waiting:
            with self._lock:
                rows = self._waiting.popleft()
                self._bytes -= rows.nbytes
            self._begun = _spans_of(rows)
            spans += islice(self._begun, most - len(spans))
        return spans


def _spans_of(rows: TracedRows) -> Iterator[Span]:
    endings: dict[tuple[str, str], list[tuple[int, int | None]]] = defaultdict(list)
    for job in _each(rows.jobs):
        endings[job["cluster"], job["job_id"]].append((job["ended_at"], job["submitted_at"]))
        trace_id = _trace_id(job, job["submitted_at"])
        yield _span("job", job, trace_id, None, _first(job, "submitted_at", "started_at"))

    def trace_of(row: _Row) -> int:
        """An id can be used again, so a trace is told by its job's submission too."""
        open_since = row.pop("open_since")
        lives = sorted(endings.get((row["cluster"], row["job_id"]), ()), key=lambda life: life[0])
        for ended_at, submitted_at in lives:
            if ended_at >= row["ended_at"]:
                return _trace_id(row, submitted_at)
        return _trace_id(row, lives[-1][1] if lives and open_since is None else open_since)

    for wait in _each(rows.waits):
        start = wait["ended_at"] - round(wait.pop("seconds") * MICROS_PER_SECOND)
        yield _span(wait.pop("state"), wait, trace_of(wait), start, start)
    for run in _each(rows.runs):
        start = _first(run, "started_at", "leased_at")
        yield _span("run", run, trace_of(run), run["run_index"], start)
    for task in _each(rows.tasks):
        start = _first(task, "started_at", "submitted_at")
        yield _span("task", task, trace_of(task), (task["task_id"], start), start)


def _each(rows: pa.RecordBatch) -> Iterator[_Row]:
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        yield from rows.slice(start, _ROWS_AT_ONCE).to_pylist()


def _first(row: _Row, *times: str) -> int:
    """The first of these times that is known, or else the end."""
    known = [row[name] for name in (*times, "ended_at") if row[name] is not None]
    return int(min(known[0], known[-1]))


def _trace_id(row: _Row, submitted_at: int | None) -> int:
    return xxh3_128_intdigest(repr((row["cluster"], row["job_id"], submitted_at)).encode())


def _span(name: str, row: _Row, trace_id: int, which: object, start: int) -> Span:
    """`which` tells it from its siblings of the same name, and is None for the root."""

    def span_id(*parts: object) -> int:
        return xxh3_64_intdigest(repr((trace_id, *parts)).encode())

    labels = {f"job.labels.{key}": value for key, value in row.pop("labels", None) or ()}
    known = {f"job.{n}": v for n, v in row.items() if v is not None and not n.endswith("_at")}
    outcome = row.get("state") or row.get("outcome")
    return Span(
        name,
        trace_id,
        span_id(name, which),
        None if which is None else span_id("job", None),
        start,
        row["ended_at"],
        known | labels,
        (row.get("reason") or outcome) if outcome in _FAILURES else None,
    )
