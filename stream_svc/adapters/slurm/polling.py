"""Follows the queue.

squeue shows at once that a job waits or runs. The end of a run is left to its record, from jobcomp
or else from sacct, and no later event of that job is emitted until the record has come: it would
make the record's events late. squeue's own account of an ending is the last resort.
"""

from collections.abc import Iterator

from stream_svc.adapters.kit.base import (
    ENDINGS,
    ON_A_NODE,
    Command,
    Options,
    Piece,
    Poll,
    Remarks,
    Translated,
)
from stream_svc.adapters.slurm import commands, values
from stream_svc.adapters.slurm.builder import POLLED_SLACK, PolledQueue, QueuedJob
from stream_svc.adapters.slurm.identity import DEFAULT_CLUSTER
from stream_svc.adapters.slurm.job_states import STATE_MAPPINGS, queue_status
from stream_svc.adapters.slurm.pool import SnapshotBuilder, no_jobs
from stream_svc.adapters.slurm.record_buffer import RecordBuffer
from stream_svc.adapters.slurm.records import Origin
from stream_svc.adapters.slurm.sacct import Block, SacctReader
from stream_svc.adapters.slurm.state import AdapterState, JobProgress, job_key
from stream_svc.adapters.slurm.text_columns import Row, TextColumns
from stream_svc.model.array_ranges import MAX_ARRAY_ELEMENTS, element_count
from stream_svc.model.event import MICROS_PER_SECOND

SOURCE = "poll:slurm"
# Seconds for which a run's record is awaited.
_FOR_ACCOUNTING, _FOR_JOBCOMP, _FOR_SACCT_TO_ANSWER, _AT_ALL = 10, 60, 120, 86400
_HISTORY_SECONDS = 90 * 86400
_IDS_IN_A_COMMAND = 1000
_TRANSIENT = frozenset(("COMPLETING", "STAGE_OUT", "REQUEUED", "REQUEUE_FED", "RESIZING"))
"""In these states a job's times are about to change."""
_TOO_MANY = f"waiting arrays of more than {MAX_ARRAY_ELEMENTS:,} elements"
_UNEXPLAINED = "Slurm jobs left the queue with no record; the service will end them as lost"


class Poller:
    def __init__(self, state: AdapterState, options: Options, remarks: Remarks) -> None:
        self._state, self._options, self._remarks = state, options, remarks
        self._config: commands.ClusterConfig | None = None
        self._queue: PolledQueue | None = None

    @property
    def has_polled_since_flush(self) -> bool:
        return self._queue is not None

    def take_queue(self) -> PolledQueue:
        queue, self._queue = self._queue, None
        return queue or PolledQueue(self._state.last_poll or 0)

    def poll(self, micros: int, buffer: RecordBuffer) -> Poll:
        """sacct comes last, because the poll ends at a command that fails."""
        state, now = self._state, micros // MICROS_PER_SECOND
        self._config = config = self._config or commands.ClusterConfig.of_config(
            (yield commands.SHOW_CONFIG)
        )
        cluster = self._options.cluster or config.cluster or DEFAULT_CLUSTER
        output = yield commands.SQUEUE
        state.is_live, state.first_poll = True, state.first_poll or now
        pool = SnapshotBuilder(SOURCE, micros, cluster=cluster)
        rows = self._by_key(output, cluster, pool)
        queued = {
            key: QueuedJob(int(row["Submit"]), int(row["Restarts"]))
            for key, row in rows.items()
            if _event_of(row) not in ENDINGS
        }
        self._queue, state.last_poll = PolledQueue(state.last_poll or 0, queued), now
        grace = _FOR_JOBCOMP if state.has_jobcomp else _FOR_ACCOUNTING
        changed = self._changed_rows(
            rows, cluster, now, grace + _FOR_SACCT_TO_ANSWER * config.has_accounting
        )
        for reject in _add_changed(changed, cluster, now, buffer):
            yield reject
        pool.slots = {one.name: one for one in commands.slots((yield commands.SINFO))}
        yield pool.snapshot(None)

        overdue = [key for key, since in state.awaited.items() if now - since >= grace]
        for command in self._sacct_commands(overdue, now, config) if config.has_accounting else ():
            piece = Piece.of_bytes("slurm-sacct", SOURCE, (yield command), 0)
            reader = SacctReader(piece, None, self._options, self._remarks)
            for reject in buffer.add_table(SOURCE, reader, only_ended=True):
                yield reject
        state.complete_until = now

    def _by_key(
        self, output: bytes, cluster: str, pool: SnapshotBuilder
    ) -> dict[str, dict[str, str]]:
        rows, pool.jobs = {}, no_jobs()
        for row in commands.queue_rows(output):
            if row is None:
                self._remarks.passed_over["unreadable rows of squeue"] += 1
                continue
            if (elements := element_count(row["JobID"])) <= MAX_ARRAY_ELEMENTS:
                rows[job_key(cluster, row["JobIDRaw"])] = row
            else:  # as a reject, it would be stored again at every poll
                self._remarks.passed_over[_TOO_MANY] += 1
            if row["State"] not in STATE_MAPPINGS:
                self._remarks.passed_over["jobs in a state that this release does not know"] += 1
            elif _event_of(row) not in ENDINGS:
                status = queue_status(row["State"], is_held=row["Priority"] == "0")
                pool.jobs[status] += elements
        return rows

    def _changed_rows(
        self, rows: dict[str, dict[str, str]], cluster: str, now: int, patience: int
    ) -> list[dict[str, str]]:
        """The rows whose events can be emitted now. It notes the jobs whose records are awaited."""
        state, changed, awaited = self._state, [], {}
        for key, row in rows.items():
            known, event = state.jobs.get(key), _event_of(row)
            if event is None or not _has_changed(row, event, known, state.first_poll or now, now):
                continue
            since = state.awaited.get(key, now)
            if _lacks_a_record(row, event, known) and now - since < patience:
                awaited[key] = since
            else:
                changed.append(row)
        prefix = job_key(cluster, "")
        for key, job in list(state.jobs.items()):
            if key not in rows and not job.has_ended and key.startswith(prefix):
                awaited[key] = state.awaited.get(key, now)
                if now - awaited[key] > _AT_ALL:
                    del awaited[key], state.jobs[key]
                    self._remarks.warnings[_UNEXPLAINED] += 1
        state.awaited = awaited
        return changed

    def _sacct_commands(
        self, overdue: list[str], now: int, config: commands.ClusterConfig
    ) -> Iterator[Command]:
        ids = [key.rpartition("/")[2] for key in overdue]
        for start in range(0, len(ids), _IDS_IN_A_COMMAND):
            yield commands.sacct(_HISTORY_SECONDS, ids[start : start + _IDS_IN_A_COMMAND])
        unwatched = now - (self._state.complete_until or now)
        if unwatched > config.min_job_age // 2 and not self._state.has_jobcomp:
            yield commands.sacct(unwatched + _FOR_ACCOUNTING)  # jobs may have come and gone unseen


def _event_of(row: dict[str, str]) -> str | None:
    state = row["State"]
    if state in _TRANSIENT or state not in STATE_MAPPINGS:
        return None
    if state == "SUSPENDED":
        return "suspended"
    if STATE_MAPPINGS[state].event in ("submitted", "requeued"):
        return "held" if row["Priority"] == "0" and state != "CONFIGURING" else "submitted"
    return STATE_MAPPINGS[state].event


def _has_changed(
    row: dict[str, str], event: str, known: JobProgress | None, first_poll: int, now: int
) -> bool:
    if known is None:
        # What ended before polling began is history, and may have been imported.
        return event not in ENDINGS or (commands.parse_int(row["End"]) or 0) >= first_poll
    if int(row["Submit"]) != known.submit:
        return int(row["Submit"]) > known.submit
    emitted = {"released": "submitted", "resumed": "running"}.get(known.event, known.event)
    if emitted == event == "running":
        was_suspended = (_time_suspended(row, now) or 0) > known.suspended + POLLED_SLACK
        return was_suspended or _time_limit(row) > known.time_limit
    has_shrunk = element_count(row["JobID"]) < known.elements
    return not known.has_ended and (emitted != event or has_shrunk)


def _lacks_a_record(row: dict[str, str], event: str, known: JobProgress | None) -> bool:
    if event in ENDINGS:
        return True
    if known is None:
        return int(row["Restarts"]) > 0
    was_requeued = int(row["Submit"]) > known.submit and not known.has_ended
    return was_requeued and (known.event in ON_A_NODE or int(row["Restarts"]) > known.restarts)


def _add_changed(
    changed: list[dict[str, str]], cluster: str, now: int, buffer: RecordBuffer
) -> Iterator[Translated]:
    if not changed:
        return
    events = [_event_of(row) for row in changed]
    rows: list[Row] = []
    for row, event in zip(changed, events, strict=True):
        overrides: Row = {"Cluster": cluster}
        if event in ("submitted", "held"):
            overrides["State"] = "PENDING"
        elif event == "running":
            overrides["Suspended"] = str(_time_suspended(row, now))
        rows.append({**row, **overrides})
    block = Block(TextColumns.of_rows(rows), [1] * len(rows), None)
    queue_events = [event if event in ("held", "suspended") else None for event in events]
    yield from buffer.add_block(SOURCE, Origin.SQUEUE, block, queue_events)


def _time_limit(row: dict[str, str]) -> float:
    try:
        return values.limit_seconds(row["Timelimit"]) or 0
    except ValueError:
        return 0


def _time_suspended(row: dict[str, str], now: int) -> int | None:
    try:
        start, elapsed = int(row["Start"]), values.seconds(row["Elapsed"])
    except ValueError:
        return None
    return max(now - start - int(elapsed), 0) if start and elapsed is not None else None
