"""Gathers accounting lines by job, and emits the jobs' events at each flush."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from stream_svc.adapters.gridengine.fields import (
    GOES_ON,
    NEVER_STARTED,
    RERUN,
    carried_fields,
    outcome,
)
from stream_svc.adapters.gridengine.parts import (
    MASTER,
    TASK,
    UNDATED_RERUN,
    hosts_of,
    task_event,
    undated_run,
    usage_of,
)
from stream_svc.adapters.gridengine.records import (
    Record,
    harmless_part,
    is_record,
    is_title,
    parse,
    problem_of,
)
from stream_svc.adapters.gridengine.state import AdapterState, Attempt, ParallelTask, UndatedRuns
from stream_svc.adapters.kit.base import Adapter, Item, Options, Piece, Remarks, Translated
from stream_svc.adapters.kit.records import skip_title
from stream_svc.adapters.kit.runs import Told
from stream_svc.adapters.kit.text import first_lines, numbered_texts
from stream_svc.codecs.lenient import Event
from stream_svc.errors import BadRecordError
from stream_svc.model.event import Reject

_BANNER = "# DO NOT MODIFY THIS FILE MANUALLY!"
_NO_SLOTS = "a Grid Engine line has no usable number of slots, so its run has no CPU hours"
_ATTEMPTS_KEPT, _UNDATED_RUNS = 8, 1000


class _Line(NamedTuple):
    source: str
    number: int
    record: Record
    undated_runs: int


class GridEngine(Adapter):
    name = "gridengine"
    formats = ("gridengine",)

    def __init__(self, options: Options, remarks: Remarks, saved: Any = None) -> None:
        super().__init__(options, remarks)
        self._state = AdapterState.restore(saved)
        self._lines: dict[str, list[_Line]] = defaultdict(list)
        self._undatable: dict[str, list[Translated]] = defaultdict(list)
        self._parts: dict[str, list[Told]] = defaultdict(list)
        self._clock = 0
        """The end of the last line that had one."""

    @classmethod
    def detect(cls, head: bytes) -> str | None:
        lines = first_lines(head)
        is_ours = _BANNER in lines[:8] or any(map(is_record, lines))
        return "gridengine" if is_ours else None

    def read(self, piece: Piece) -> Iterator[Item]:
        undated: Counter[str] = Counter()
        self._clock *= not piece.starts_a_file
        texts = numbered_texts(piece, comments=True, delimiters=b":")
        lines = skip_title(piece, texts, is_title, _refuse_title, is_banner=_is_comment)
        for number, text in lines:
            if isinstance(text, Reject):
                yield piece.reject(number, text.reason)
            elif not _is_comment(text):
                try:
                    self._take(piece, number, text, undated)
                except BadRecordError as error:
                    yield piece.reject(number, str(error), harmless_part(text))

    def flush(self) -> Iterator[Item]:
        for job_id in list(self._lines):
            yield from self._events(job_id, self._lines.pop(job_id))
        undatable, self._undatable = self._undatable, defaultdict(list)
        yield from (reject for rejects in undatable.values() for reject in rejects)

        for job_id, parts in self._parts.items():
            job = {"cluster": self.cluster, "job_id": job_id}
            yield from (Translated(source, number, event | job) for source, number, event in parts)
        self._parts.clear()
        self._state.prune()

    def save(self) -> Any:
        return self._state.save()

    def _take(self, piece: Piece, number: int, text: str, seen: Counter[str]) -> None:
        """`seen` counts this piece's undated reruns that no dated line has followed yet."""
        record, state = parse(text), self._state
        job_id, self._clock = record.job_id, record.ended or self._clock
        if record.pe_task:
            if record.started:
                state.parts.setdefault(job_id, []).append(task := _as_task(record))
                self._parts[job_id].append(Told(piece.source, number, task_event(task)))
            else:
                self.remarks.passed_over["Grid Engine's parallel tasks that never started"] += 1
        elif record.submitted or record.started or record.ended:
            if record.started and not record.slots:
                self.remarks.warnings[_NO_SLOTS] += 1
            runs = state.undated.pop(job_id, None)
            count = runs.count if runs and runs.is_of(record) else 0
            self._lines[job_id].append(_Line(piece.source, number, record, count))
            self._undatable.pop(job_id, None)  # only a failed attempt to start it
            del seen[job_id]
            if parts := self._parts.get(job_id):
                parts[:] = [one for one in parts if one.event["event_id"].startswith(TASK)]
        elif record.failed in RERUN:
            runs = state.undated.setdefault(job_id, UndatedRuns(record.owner, record.name))
            seen[job_id] += 1
            # Such lines are all alike, and a file that is read from its start may repeat them.
            is_new = not piece.starts_a_file or seen[job_id] > runs.count
            runs.count = min(runs.count + is_new, _UNDATED_RUNS)
            mark: Event = {"event": "usage", "event_id": f"{UNDATED_RERUN} {seen[job_id]}"}
            mark["time"] = self._clock or piece.written_at
            self._parts[job_id].append(Told(piece.source, number, mark))
        else:
            reason = f"job {job_id} cannot be dated: all its times are 0 (failed {record.failed})"
            self._undatable[job_id].append(piece.reject(number, reason, harmless_part(text)))
            return
        self.remarks.understood.add(piece.source)

    def _events(self, job_id: str, lines: list[_Line]) -> Iterator[Item]:
        state = self._state
        by_key = {attempt.key: attempt for attempt in state.attempts.pop(job_id, ())}
        line_of = {}
        for line in lines:
            attempt = Attempt.of(line.record)
            attempt = by_key.setdefault(attempt.key, attempt)
            attempt.undated_runs = max(attempt.undated_runs, line.undated_runs)
            line_of[attempt.key] = line
        attempts = [by_key[key] for key in sorted(by_key)]
        last, runs = attempts[-1], state.undated.get(job_id)
        if runs and not last.failed and runs.is_of(lines[-1].record):  # the files were out of order
            last.undated_runs = max(last.undated_runs, state.undated.pop(job_id).count)

        tasks = sorted(set(state.parts.pop(job_id, ())))
        job = {"cluster": self.cluster, "job_id": job_id}
        padded = [None, *attempts, None]
        for before, this, after in zip(padded, attempts, padded[2:], strict=False):
            own = [task for task in tasks if task.is_of(this)]
            tasks = [task for task in tasks if not task.is_of(this)]
            if this.key in line_of:
                source, number, record, _ = line_of[this.key]
                for event in _build_events(record, before, this, after, own):
                    yield Translated(source, number, job | event)
        if tasks:
            state.parts[job_id] = tasks
        if any(attempt.failed or attempt.undated_runs for attempt in attempts):
            state.attempts[job_id] = attempts[-_ATTEMPTS_KEPT:]


def _as_task(record: Record) -> ParallelTask:
    name, host = record.pe_task or MASTER, record.host or ""
    return ParallelTask(record.started, name, host, record.cpu_seconds or 0, record.peak_bytes)


def _is_comment(line: str) -> bool:
    return line.startswith("#")


def _refuse_title(line: str) -> Reject:
    return Reject(problem_of(line), None)


def _build_events(
    record: Record,
    before: Attempt | None,
    this: Attempt,
    after: Attempt | None,
    tasks: list[ParallelTask],
) -> Iterator[Event]:
    """The events of one line, given the lines before and after it of that job id.

    They lack `cluster` and `job_id`. This also sets `this.ended_the_job`.
    """
    has_run = bool(record.started and record.ended) and record.failed not in NEVER_STARTED
    follows = before is not None and this.is_of_the_job_of(before)
    # A later job of the same id must sort after the ending before it.
    floor = 0 if before is None else before.at + (before.ended_the_job or not follows)
    floor = floor if floor <= this.at else 0
    began = max(this.began, floor)
    queued_at = max(min(record.submitted or began, began), floor)

    if before and not follows and not before.ended_the_job:
        # It was waiting to run again, and Grid Engine writes no line for deleting such a job.
        yield {"time": before.at, "event": "cancelled", "reason": "inferred"}
    carried = carried_fields(record)
    if record.submitted and not (before and follows and not before.ended_the_job):
        yield carried | {"time": queued_at, "event": "submitted"}
    undated = this.undated_runs + (record.failed in GOES_ON and not has_run)
    for index in range(undated):
        yield from (carried | event for event in undated_run(queued_at, index))

    usage: Event = {}
    if has_run:
        hosts = hosts_of(record.host, tasks)
        count = len(hosts) if tasks or not record.granted_pe or record.slots == 1 else None
        where = {"node": record.host, "hosts": hosts, "num_nodes": count or None}
        yield carried | where | {"time": began, "event": "running", "event_id": this.event_id}
        usage = usage_of([master := _as_task(record), *tasks]) | {"node": record.host}
        if tasks:
            yield task_event(master) | {"time": began}

    event, reason, exit_code = outcome(record)
    is_followed = after is not None and after.is_of_the_job_of(this)
    this.ended_the_job |= not is_followed and (record.failed not in GOES_ON or record.is_deleted)
    if not this.ended_the_job:
        event = "requeued"
    if this.ended_the_job or has_run or not undated:
        ending: Event = {"time": this.at, "event": event, "reason": reason, "exit_code": exit_code}
        yield carried | usage | ending | {"event_id": this.event_id}
