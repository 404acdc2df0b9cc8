"""One replica of the service: its membership of the group, and the partitions that it is given."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from stream_svc.errors import HaltError, ServiceError, UnavailableError
from stream_svc.kafka.connection import KAFKA_FAILURES
from stream_svc.kafka.consumer import GroupMember, KafkaFeed, NoTopicError, TopicReplacedError
from stream_svc.kafka.from_settings import brokers_of
from stream_svc.kafka.reader import KafkaHistory
from stream_svc.lake.rewrite_log import finish_interrupted
from stream_svc.lake.rollback import RollbackCheck
from stream_svc.lake.store import Store
from stream_svc.logs import ThrottledWarning, log
from stream_svc.metrics.recorder import Recorder
from stream_svc.service.crowded_folders import keep_merging
from stream_svc.service.job_sample import JobSample
from stream_svc.service.job_spread import JobSpread
from stream_svc.service.operator_pool import OperatorPool
from stream_svc.service.partition import CachedState, Partition, kafka_backoff
from stream_svc.service.processor import warn_of_outage
from stream_svc.service.topic_binding import TopicBinder
from stream_svc.settings.commands import RunSettings

LAST_FLUSH_SECONDS = 20
_POLL_SECONDS, _BUSY_POLL_SECONDS, _WATCH_SECONDS, _PROBE_SECONDS = 0.5, 0.03, 0.1, 2
_REWRITE_CHECK_SECONDS, _TOPIC_CHECK_SECONDS = 10, 5
_LEAST_SPREAD_CHECK_SECONDS, _LAST_SPREAD_CHECK_SECONDS = 2, 10
_TRICKLE_BYTES, _TRICKLE_REST_SECONDS = 64 * 2**10, 0.05


class Replica:
    def __init__(
        self,
        settings: RunSettings,
        store: Store,
        recorder: Recorder,
        pool: OperatorPool,
        group: str,
    ) -> None:
        self._settings, self._store, self.group = settings, store, group
        self._brokers, self._pool = brokers_of(settings), pool
        self._spread = JobSpread(store, recorder)
        self._new_partition = partial(
            Partition,
            settings=settings,
            store=store,
            recorder=recorder,
            pool=pool,
            binder=TopicBinder(store, settings, partial(KafkaHistory, self._brokers)),
        )
        self._partitions: dict[KafkaFeed, Partition] = {}
        self._tasks: dict[Partition, asyncio.Task[CachedState | None]] = {}
        self._cached: dict[tuple[str, int], CachedState] = {}
        self._assigned = self._leaving = self._rewrites_checked = False
        self._kafka_outage: str | None = None
        self._outage_began: dict[str, float] = {}
        self.drain = False
        """Set to exit as --exit-when-idle does, with no wait."""

    @property
    def partitions(self) -> list[Partition]:
        return list(self._partitions.values())

    def problems(self) -> list[str]:
        """List the reasons why it is not ready."""
        found = [] if self._assigned else ["waiting for the group's assignment"]
        for name, problem in (
            ("Kafka", self._kafka_outage),
            ("the lake", self._store.outage),
            *((partition.name, partition.problem) for partition in self.partitions),
        ):
            found += [f"{name}: {problem}"] if problem else []
        return found

    def notices(self) -> list[str]:
        """List what is wrong with the feed. None of it makes the replica less ready."""
        return self._spread.notices()

    async def run(self, stop: asyncio.Event, on_started: Callable[[], None]) -> None:
        """Run until stopped or idle. An outage is an error only at the first contact."""
        settings, backoff, joined_once = self._settings, kafka_backoff(), False
        asyncio.get_running_loop().set_exception_handler(_unless_abandoned_request)
        while not stop.is_set():
            member = GroupMember(
                self._brokers,
                self.group,
                self._on_assigned,
                self._release,
                with_context=bool(settings.mapping),
            )
            self._leaving = False
            try:
                await member.join(settings.topic, settings.topic_pattern)
                if not joined_once:
                    on_started()
                joined_once, self._kafka_outage = True, None
                if await self._serve(member, stop):
                    return
            except UnavailableError as error:
                may_come = isinstance(error, NoTopicError) and settings.exit_when_idle is None
                if not (joined_once or may_come):
                    raise
                self._record_outage(error)
            finally:
                self._leaving = True
                await self._release()
                await member.leave()
            self._give_up_at_a_long_outage()
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), backoff.next_pause_seconds())

    async def _serve(self, member: GroupMember, stop: asyncio.Event) -> bool:
        """False if it must join again, for other topics."""
        endless = (
            self._poll(member),
            self._probe(member),
            self._follow_rewrites(),
            self._watch_for_spread(),
            keep_merging(self._store, self._settings, lambda: self.partitions),
        )
        tasks = [asyncio.create_task(job) for job in (*endless, self._until_done(), stop.wait())]
        tasks.append(changed := asyncio.create_task(self._until_topics_change(member)))
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        for task in done:
            task.result()
        return done != {changed}

    async def _until_topics_change(self, member: GroupMember) -> None:
        pattern = self._settings.topic_pattern
        while True:
            await asyncio.sleep(_TOPIC_CHECK_SECONDS)
            with suppress(UnavailableError):  # which the probe reports
                if pattern and await member.has_other_topics(self._settings.topic, pattern):
                    log.info("other topics match the pattern now; joining the group again")
                    return

    def _on_assigned(self, feeds: list[KafkaFeed]) -> None:
        if self._leaving:
            return
        rollback = RollbackCheck(self._store)
        for feed in feeds:
            cached = self._cached.get((feed.topic, feed.partition))
            partition = self._partitions[feed] = self._new_partition(
                feed, cached=cached, rollback=rollback
            )
            self._tasks[partition] = asyncio.create_task(partition.run())
        self._cached, self._assigned = {}, True

    async def _release(self) -> None:
        """Give every partition one deadline for a last flush. The lake is right without it."""
        self._assigned = False
        if tasks := dict(self._tasks):
            for partition, task in tasks.items():
                if not partition.stop():
                    task.cancel()
            _, late = await asyncio.wait(tasks.values(), timeout=LAST_FLUSH_SECONDS)
            if late:
                log.warning("the last flush did not finish; its records will be read again")
            for task in late:
                task.cancel()
            await asyncio.wait(tasks.values())
        self._partitions, self._tasks = {}, {}
        for partition, task in tasks.items():
            if not task.cancelled() and (cached := task.result()):
                self._cached[partition.feed.topic, partition.feed.partition] = cached

    async def _poll(self, member: GroupMember) -> None:
        while True:
            # Leaving a busy partition out keeps what was fetched for it; pausing would drop that.
            wanted = [feed for feed, partition in self._partitions.items() if _has_room(partition)]
            busy = len(wanted) < len(self._partitions)
            if busy and not wanted:
                await asyncio.sleep(_BUSY_POLL_SECONDS)
                continue
            fetched = await member.poll(wanted, _BUSY_POLL_SECONDS if busy else _POLL_SECONDS)
            for feed, records in fetched.items():
                self._partitions[feed].deliver(records)
            for feed, partition in list(self._partitions.items()):
                if (processor := partition.processor) and (offsets := await feed.progress()):
                    processor.fetch_buffer.advance(*offsets)
            # A poll that has records waiting does not yield, and costs a request for topic ids.
            is_trickle = 0 < sum(records.nbytes for records in fetched.values()) < _TRICKLE_BYTES
            await asyncio.sleep(_TRICKLE_REST_SECONDS if is_trickle else 0)

    async def _probe(self, member: GroupMember) -> None:
        """aiokafka retries a lost broker in silence, and tells nothing of paused partitions."""
        while True:
            await asyncio.sleep(_PROBE_SECONDS)
            try:
                ends = await member.end_offsets()
            except TopicReplacedError:
                raise
            except UnavailableError as error:
                self._record_outage(error)
                continue
            if self._kafka_outage:
                log.info("Kafka is back")
            self._kafka_outage = None
            for feed, end in ends.items():
                if (partition := self._partitions.get(feed)) and partition.processor:
                    partition.processor.fetch_buffer.advance(0, end)

    async def _follow_rewrites(self) -> None:
        """One that was killed halfway leaves a glob short of rows. Helping a live one is safe."""
        warn = ThrottledWarning("cannot finish a rewrite", period_seconds=600)
        while True:
            try:
                for folder in await finish_interrupted(self._store):
                    log.info("finished a rewrite", folder=folder)
                await self._pool.look_for_amendments(self._store)
            except HaltError as error:
                warn(cause=str(error))
            self._rewrites_checked = True
            await asyncio.sleep(_REWRITE_CHECK_SECONDS)

    async def _watch_for_spread(self) -> None:
        """Samples change only at a flush."""
        while True:
            await asyncio.sleep(max(self._settings.flush_interval, _LEAST_SPREAD_CHECK_SECONDS))
            await self._check_spread()

    async def _check_spread(self) -> None:
        await self._spread.check(
            {
                stream: tracker
                for stream, operator in self._pool.active.items()
                for tracker in operator.trackers
                if isinstance(tracker, JobSample)
            }
        )

    def _record_outage(self, error: UnavailableError) -> None:
        self._kafka_outage = str(error)
        warn_of_outage(cause=f"Kafka: {error}")

    def _give_up_at_a_long_outage(self) -> None:
        """With --exit-when-idle it is a command that ends, and whoever called it must hear."""
        settings, now = self._settings, time.monotonic()
        of_kafka = (self._kafka_outage, *(one.kafka_outage for one in self.partitions))
        of_registry = (one.processor.outage for one in self.partitions if one.processor)
        for name, cause, allowed_seconds in (
            ("Kafka", next(filter(None, of_kafka), None), 0),
            ("the lake", self._store.outage, 0),
            ("the registry", next(filter(None, of_registry), None), settings.schema_registry_wait),
        ):
            if not cause or settings.exit_when_idle is None:
                self._outage_began.pop(name, None)
            elif now - self._outage_began.setdefault(name, now) > (
                settings.give_up_after + allowed_seconds
            ):
                raise ServiceError(f"{name} stayed unavailable: {cause.rstrip('.')}")

    async def _until_done(self) -> None:
        while True:
            quiet_seconds = 0 if self.drain else self._settings.exit_when_idle
            await asyncio.sleep(_POLL_SECONDS if quiet_seconds is None else _WATCH_SECONDS)
            for task in self._tasks.values():
                if task.done() and not task.cancelled():
                    task.result()  # an unexpected exception ends the service
            self._give_up_at_a_long_outage()
            halted = [partition for partition in self.partitions if partition.halt]
            working = [partition for partition in self.partitions if not partition.halt]
            idle = quiet_seconds is not None and self._drained(working, quiet_seconds)
            if halted and (idle or not working):
                raise HaltError(f"{halted[0].name} is halted: {halted[0].halt}")
            if idle:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._check_spread(), _LAST_SPREAD_CHECK_SECONDS)
                return

    def _drained(self, partitions: list[Partition], quiet_seconds: float) -> bool:
        processors = [partition.processor for partition in partitions if partition.processor]
        quiet_since = time.monotonic() - quiet_seconds
        idle = (
            self._assigned
            and self._rewrites_checked
            and not self._kafka_outage
            and len(processors) == len(partitions)
            and all(
                one.is_caught_up and one.fetch_buffer.last_delivery_at <= quiet_since
                for one in processors
            )
        )
        for processor in processors:
            processor.set_draining(idle)
        return idle and all(
            one.is_committed and not len(one.operator.engine.reorder_buffer) for one in processors
        )


def _unless_abandoned_request(loop: asyncio.AbstractEventLoop, event: dict[str, Any]) -> None:
    """aiokafka goes on with an offset commit that was given up, and nobody takes its failure."""
    is_untaken = event["message"].endswith("exception was never retrieved")
    if is_untaken and isinstance(error := event.get("exception"), KAFKA_FAILURES):
        log.debug("a request that was given up has failed", cause=repr(error))
    else:
        loop.default_exception_handler(event)


def _has_room(partition: Partition) -> bool:
    """A paused partition delivers nothing, and polling it keeps this member in the group."""
    processor = partition.processor
    return processor is None or processor.paused or not processor.fetch_buffer.is_full
