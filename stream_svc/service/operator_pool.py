"""A replica's operators, which take turns on one thread and stay within one memory budget."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, TypeVar

from stream_svc.codecs.framing import Framed
from stream_svc.lake.amendments import Amendments
from stream_svc.lake.flush import Flush
from stream_svc.lake.format import SourcePosition
from stream_svc.lake.store import Store
from stream_svc.lake.writer import Encoder
from stream_svc.logs import ThrottledWarning
from stream_svc.metrics import catalog
from stream_svc.metrics.recorder import Recorder
from stream_svc.service.admission import Arrivals, admit
from stream_svc.service.job_set_spread import SpreadWatch
from stream_svc.service.record_decoder import RecordDecoder
from stream_svc.settings.commands import RunSettings
from stream_svc.stream.limits import OUTSIZED, Budget, evict_beyond, outsized_open_bytes
from stream_svc.stream.operator import StreamOperator
from stream_svc.stream.operator_factory import OperatorFactory
from stream_svc.together import Together

T = TypeVar("T")
_FEW_EVENTS, _FEW_BYTES = 1000, 2**20
_ROWS_AN_EVENT, _ROW_BYTES = 3, 512
_SMALL_BATCHES_AT_ONCE, _SECONDS_A_SMALL_BATCH = 50, 5


class _ToApply(NamedTuple):
    operator: StreamOperator
    at_least: int
    room_bytes: int


class OperatorPool:
    def __init__(
        self,
        settings: RunSettings,
        recorder: Recorder,
        decoder: RecordDecoder,
        thread: ThreadPoolExecutor,
    ) -> None:
        """`thread` has one worker. It keeps the event loop free, and is every operator's lock."""
        self._settings, self._recorder, self._thread = settings, recorder, thread
        self.decoder = decoder
        self._admitting = Together[Arrivals, Framed | None](
            lambda streams: self.compute(partial(admit, decoder, streams))
        )
        self._applying = Together(self._start_applying)
        self._budget = Budget(settings.memory_budget)
        self._small_batches_paid_at = 0.0
        self._spread_watch = SpreadWatch(recorder)
        self._warn_of_open_bytes = ThrottledWarning(OUTSIZED, period_seconds=600)
        self.new_operator = OperatorFactory(settings, recorder).new_operator
        self.encoder = Encoder(self.compute)
        self.amendments = Amendments()
        """The newest that the replica has seen."""
        self.active: dict[str, StreamOperator] = {}
        """The operators of the partitions that are being read, by stream."""
        self.stopped: dict[str, tuple[float, StreamOperator]] = {}
        """Operators that have just stopped, and when: the last push before an exit reports them."""

    def compute(self, work: Callable[[], T]) -> asyncio.Future[T]:
        """Queue work for the thread at once, so that it runs before any that is queued later."""
        return asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def look_for_amendments(self, store: Store) -> None:
        found = await self.amendments.newest(store)
        self.amendments = max(self.amendments, found, key=lambda one: one.correction.seq)

    def keep_for_last_push(self, stream: str) -> None:
        if self._settings.graphite or self._settings.dogstatsd or self._settings.otlp:
            self.stopped[stream] = (time.monotonic(), self.active[stream])

    def reorder_room_bytes(self, operator: StreamOperator) -> int:
        """How large its reorder buffer may grow, given the size of its peers' buffers."""
        peers = self._peers_of(operator)
        return self._budget.for_reordering([peer.engine.reorder_buffer.nbytes for peer in peers])

    def has_enough_rows(self, operator: StreamOperator) -> bool:
        return operator.has_enough_rows(self._settings, self._budget.for_rows(len(self.active)))

    def are_few(self, operator: StreamOperator, events: int, size_bytes: int) -> bool:
        """Whether so many waiting events are too few to fill a batch, or to bring on a flush."""
        budget, rows = self._budget.for_rows(len(self.active)), events * _ROWS_AN_EVENT
        return _weight(events, size_bytes) < 1 and not operator.has_enough_rows(
            self._settings, budget, rows, size_bytes + rows * _ROW_BYTES
        )

    def allows_a_small_batch(self) -> bool:
        """One now and then costs little, and whoever sends an event by hand sees it at once."""
        now = time.monotonic()
        paid_at = max(self._small_batches_paid_at, now) + _SECONDS_A_SMALL_BATCH
        if is_allowed := paid_at <= now + _SMALL_BATCHES_AT_ONCE * _SECONDS_A_SMALL_BATCH:
            self._small_batches_paid_at = paid_at
        return is_allowed

    def admit(self, arrivals: Arrivals) -> asyncio.Future[Framed | None]:
        """As `admission.admit`."""
        records = arrivals.records
        return self._admitting.submit(arrivals, _weight(len(records), records.nbytes))

    async def apply(self, operator: StreamOperator, at_least: int, room_bytes: int) -> None:
        """Apply its due events and its oldest `at_least`, and then enforce the limits."""
        held = operator.engine.reorder_buffer
        request = _ToApply(operator, at_least, room_bytes)
        await self._applying.submit(request, _weight(len(held), held.nbytes))

    def _start_applying(self, requests: list[_ToApply]) -> asyncio.Future[list[None]]:
        applying = [request.operator for request in requests]
        operators = list(dict.fromkeys([*applying, *self.active.values()]))

        def apply_within_limits() -> list[None]:
            StreamOperator.apply_together(applying, [request.at_least for request in requests])
            for operator, _, room_bytes in requests:
                held = operator.engine.reorder_buffer
                if not operator.engine.has_more_due and held.nbytes > room_bytes:
                    operator.apply(len(held) - len(held) * room_bytes // (2 * held.nbytes))
                    self._recorder.count(catalog.LIMITS_REACHED, "held")
            evict_beyond(self._settings.max_open_jobs, operators, self._recorder)
            self.check_open_bytes(operators)
            return [None] * len(requests)

        return self.compute(apply_within_limits)

    def checkpoint(
        self, operator: StreamOperator, partition: int, position: SourcePosition, *, snapshot: bool
    ) -> asyncio.Future[Flush]:
        """Queue its checkpoint, which leaves it only its share of the memory for duplicates."""
        peers = self._peers_of(operator)
        budget = self._budget.for_remembering([peer.engine.remembered_bytes for peer in peers])

        def take_checkpoint() -> Flush:
            self._spread_watch.check(operator, peers, partition, position.partition_count or 1)
            return operator.checkpoint(position, snapshot=snapshot, remember_bytes=budget)

        return self.compute(take_checkpoint)

    def check_open_bytes(self, operators: list[StreamOperator]) -> None:
        if size := outsized_open_bytes(self._settings, operators, self._recorder):
            budget_mib = self._settings.memory_budget // 2**20
            self._warn_of_open_bytes(open_mib=size // 2**20, budget_mib=budget_mib)

    def _peers_of(self, operator: StreamOperator) -> list[StreamOperator]:
        """Call it on the event loop, which is where `active` changes."""
        return [peer for peer in self.active.values() if peer is not operator]


def _weight(events: int, size_bytes: int) -> float:
    """Below 1, a batch of them costs little more than an empty one."""
    return max(events / _FEW_EVENTS, size_bytes / _FEW_BYTES)
