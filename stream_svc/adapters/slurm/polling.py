"""Follows the queue.

squeue tells of a job's waiting and running at once. The end of a run is left to its record, from
jobcomp or else from sacct, and nothing later is said of that job until the record has come: it
would make the record's events late. squeue's own account of an ending is the last resort.
"""

from collections.abc import Generator, Iterator
from io import BufferedReader, BytesIO

from stream_svc.adapters.kit.base import Command, Item, Options, Piece, Remarks, Translated
from stream_svc.adapters.slurm import commands, values
from stream_svc.adapters.slurm.backlog import Backlog
from stream_svc.adapters.slurm.memory import Job, Memory, job_key
from stream_svc.adapters.slurm.pool import Listing, no_jobs
from stream_svc.adapters.slurm.records import DEFAULT_CLUSTER, Origin
from stream_svc.adapters.slurm.sacct import Block, Table
from stream_svc.adapters.slurm.states import ENDINGS, ON_A_NODE, OUTCOMES, queue_status
from stream_svc.adapters.slurm.story import POLLED_SLACK, Listed, Queue
from stream_svc.adapters.slurm.texts import Row, Texts
from stream_svc.model.event import MICROS_PER_SECOND

SOURCE = "poll:slurm"
# Seconds for which a run's record is awaited.
_FOR_ACCOUNTING, _FOR_JOBCOMP, _FOR_SACCT_TO_ANSWER, _AT_ALL = 10, 60, 120, 86400
_HISTORY_SECONDS = 90 * 86400
_IDS_IN_A_COMMAND = 1000
_PASSING = frozenset(("COMPLETING", "STAGE_OUT", "REQUEUED", "REQUEUE_FED", "RESIZING"))
"""In these states a job's times are about to change."""
_UNEXPLAINED = "Slurm jobs left the queue with no record; the service will end them as lost"


class Poller:
    def __init__(self, memory: Memory, options: Options, remarks: Remarks) -> None:
        self._memory, self._options, self._remarks = memory, options, remarks
        self._site: commands.Site | None = None
        self._queue: Queue | None = None

    @property
    def has_polled_since_flush(self) -> bool:
        return self._queue is not None

    def take_queue(self) -> Queue:
        queue, self._queue = self._queue, None
        return queue or Queue(self._memory.last_poll or 0)

    def poll(self, micros: int, backlog: Backlog) -> Generator[Command | Item, bytes, None]:
        """sacct comes last, because the poll ends at a command that fails."""
        memory, now = self._memory, micros // MICROS_PER_SECOND
        self._site = site = self._site or commands.Site.of_config((yield commands.SHOW_CONFIG))
        cluster = self._options.cluster or site.cluster or DEFAULT_CLUSTER
        output = yield commands.SQUEUE
        memory.is_live, memory.first_poll = True, memory.first_poll or now
        listing = Listing(SOURCE, micros, cluster=cluster)
        rows = self._by_key(output, cluster, listing)
        listed = {
            key: Listed(int(row["Submit"]), int(row["Restarts"]))
            for key, row in rows.items()
            if _event_of(row) not in ENDINGS
        }
        self._queue, memory.last_poll = Queue(memory.last_poll or 0, listed), now
        grace = _FOR_JOBCOMP if memory.has_jobcomp else _FOR_ACCOUNTING
        news = self._news(rows, cluster, now, grace + _FOR_SACCT_TO_ANSWER * site.has_accounting)
        for reject in _add_news(news, cluster, now, backlog):
            yield reject
        listing.slots = {one.name: one for one in commands.slots((yield commands.SINFO))}
        yield listing.snapshot(None)

        overdue = [key for key, since in memory.awaited.items() if now - since >= grace]
        for command in self._questions(overdue, now, site) if site.has_accounting else ():
            for reject in self._add_accounting((yield command), backlog):
                yield reject
        memory.complete_until = now

    def _by_key(self, output: bytes, cluster: str, listing: Listing) -> dict[str, dict[str, str]]:
        rows, listing.jobs = {}, no_jobs()
        for row in commands.queue_rows(output):
            if row is None:
                self._remarks.passed_over["unreadable rows of squeue"] += 1
                continue
            rows[job_key(cluster, row["JobIDRaw"])] = row
            if row["State"] not in OUTCOMES:
                self._remarks.passed_over["jobs in a state that this release does not know"] += 1
            elif _event_of(row) not in ENDINGS:
                status = queue_status(row["State"], is_held=row["Priority"] == "0")
                listing.jobs[status] += values.array_size(row["JobID"].partition("[")[2])
        return rows

    def _news(
        self, rows: dict[str, dict[str, str]], cluster: str, now: int, patience: int
    ) -> list[dict[str, str]]:
        """The rows that can be told now. It notes the jobs whose records are awaited."""
        memory, news, awaited = self._memory, [], {}
        for key, row in rows.items():
            known, event = memory.jobs.get(key), _event_of(row)
            if event is None or not _is_news(row, event, known, memory.first_poll or now, now):
                continue
            since = memory.awaited.get(key, now)
            if _lacks_a_record(row, event, known) and now - since < patience:
                awaited[key] = since
            else:
                news.append(row)
        prefix = job_key(cluster, "")
        for key, job in list(memory.jobs.items()):
            if key not in rows and not job.has_ended and key.startswith(prefix):
                awaited[key] = memory.awaited.get(key, now)
                if now - awaited[key] > _AT_ALL:
                    del awaited[key], memory.jobs[key]
                    self._remarks.warnings[_UNEXPLAINED] += 1
        memory.awaited = awaited
        return news

    def _questions(self, overdue: list[str], now: int, site: commands.Site) -> Iterator[Command]:
        ids = [key.rpartition("/")[2] for key in overdue]
        for start in range(0, len(ids), _IDS_IN_A_COMMAND):
            yield commands.sacct(_HISTORY_SECONDS, ids[start : start + _IDS_IN_A_COMMAND])
        unwatched = now - (self._memory.complete_until or now)
        if unwatched > site.min_job_age // 2 and not self._memory.has_jobcomp:
            yield commands.sacct(unwatched + _FOR_ACCOUNTING)  # jobs may have come and gone unseen

    def _add_accounting(self, output: bytes, backlog: Backlog) -> Iterator[Translated]:
        piece = Piece("slurm-sacct", SOURCE, BufferedReader(BytesIO(output)), 0)
        for found in Table(piece, None, self._options, self._remarks).read():
            if isinstance(found, Block):
                yield from backlog.add_block(SOURCE, Origin.SACCT, found, only_ended=True)
            else:
                yield found


def _event_of(row: dict[str, str]) -> str | None:
    state = row["State"]
    if state in _PASSING or state not in OUTCOMES:
        return None
    if state == "SUSPENDED":
        return "suspended"
    if OUTCOMES[state].event in ("submitted", "requeued"):
        return "held" if row["Priority"] == "0" and state != "CONFIGURING" else "submitted"
    return OUTCOMES[state].event


def _is_news(row: dict[str, str], event: str, known: Job | None, first_poll: int, now: int) -> bool:
    if known is None:
        # What ended before polling began is history, and may have been imported.
        return event not in ENDINGS or (commands.whole(row["End"]) or 0) >= first_poll
    if int(row["Submit"]) != known.submit:
        return int(row["Submit"]) > known.submit
    told = {"released": "submitted", "resumed": "running"}.get(known.event, known.event)
    if told == event == "running":
        return (_time_suspended(row, now) or 0) > known.suspended + POLLED_SLACK
    return not known.has_ended and told != event


def _lacks_a_record(row: dict[str, str], event: str, known: Job | None) -> bool:
    if event in ENDINGS:
        return True
    if known is None:
        return int(row["Restarts"]) > 0
    was_requeued = int(row["Submit"]) > known.submit and not known.has_ended
    return was_requeued and (known.event in ON_A_NODE or int(row["Restarts"]) > known.restarts)


def _add_news(
    news: list[dict[str, str]], cluster: str, now: int, backlog: Backlog
) -> Iterator[Translated]:
    if not news:
        return
    events = [_event_of(row) for row in news]
    rows: list[Row] = []
    for row, event in zip(news, events, strict=True):
        changes: Row = {"Cluster": cluster}
        if event in ("submitted", "held"):
            changes["State"] = "PENDING"
        elif event == "running":
            changes["Suspended"] = str(_time_suspended(row, now))
        rows.append({**row, **changes})
    block = Block(Texts.of_rows(rows), [1] * len(rows), None)
    queue_events = [event if event in ("held", "suspended") else None for event in events]
    yield from backlog.add_block(SOURCE, Origin.SQUEUE, block, queue_events)


def _time_suspended(row: dict[str, str], now: int) -> int | None:
    try:
        return max(now - int(row["Start"]) - int(values.seconds(row["Elapsed"]) or 0), 0)
    except ValueError:
        return None
