"""Decides, for a topic as a whole, whether it is the one that the lake has been reading.

No partition is claimed before the answer is in the lake, so all replicas act on the same one.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import aclosing

from msgspec.structs import replace

from stream_svc.errors import HaltError, ServiceError, UnavailableError
from stream_svc.kafka.feed import TopicHistory
from stream_svc.lake import format as fmt
from stream_svc.lake.commit_log import CommitLog
from stream_svc.lake.format import Binding, Route
from stream_svc.lake.listing import stream_names
from stream_svc.lake.store import Store, in_parallel
from stream_svc.logs import log
from stream_svc.model.topic_identity import TopicIdentity
from stream_svc.service.anchors import AnchorMatch, Anchors, Cursor, how_to_resume, routes_in_mirror
from stream_svc.settings.commands import RunSettings


class TopicBinder:
    def __init__(
        self, store: Store, settings: RunSettings, history_of: Callable[[str], TopicHistory]
    ) -> None:
        self._store, self._settings, self._history_of = store, settings, history_of
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._answers: dict[str, tuple[float, Binding | ServiceError]] = {}

    async def binding(self, topic: str, since: float) -> Binding:
        """Answer from a check begun after that monotonic time, so one serves a whole assignment."""
        async with self._turns[topic]:
            if topic not in self._answers or self._answers[topic][0] <= since:
                began = time.monotonic()
                try:
                    self._answers[topic] = began, await self._checked(topic)
                except (HaltError, UnavailableError) as error:
                    self._answers[topic] = time.monotonic(), error
            if isinstance(answer := self._answers[topic][1], ServiceError):
                raise type(answer)(str(answer))
            return answer

    async def _checked(self, topic: str) -> Binding:
        async with aclosing(self._history_of(topic)) as history:
            while True:
                stored = await _newest_binding(self._store, topic)
                now = await history.identity()
                try:
                    wanted = await _TopicCheck(self._store, self._settings, history, now).binding(
                        topic, stored
                    )
                except HaltError:
                    if await _newest_binding(self._store, topic) == stored:
                        raise
                    continue  # another replica has rebound it, and its streams have moved on
                if wanted == stored:
                    return wanted
                if await history.identity() == now:
                    wanted = replace(wanted, format_version=fmt.FORMAT_VERSION, seq=wanted.seq + 1)
                    await _offer_binding(self._store, wanted)
                    if await _newest_binding(self._store, topic) == wanted:
                        if stored:
                            log.info("the topic is bound anew", topic=topic, id=now.name)
                        return wanted


class _TopicCheck:
    """Compares the topic that Kafka now has with the one to which the lake is bound."""

    def __init__(
        self, store: Store, settings: RunSettings, history: TopicHistory, now: TopicIdentity
    ) -> None:
        self._store, self._settings, self._history, self._now = store, settings, history, now
        self._resumed: dict[int, Route] = {}

    async def binding(self, topic: str, stored: Binding | None) -> Binding:
        """Return the binding to go on with, under the stored one's number."""
        incarnation = self._settings.incarnation.get(topic, 1)
        bound = stored or await self._implied(topic, incarnation)
        if incarnation < bound.incarnation:
            raise HaltError(
                f"this lake has read the topic {topic!r} as incarnation {bound.incarnation}, and "
                f"going back to {incarnation} would double rows: restart with --incarnation "
                f"{topic}={bound.incarnation}, and keep that setting."
            )
        self._resumed = await self._resumed_routes(bound)
        wanted = await self._of_other_partitions(bound, incarnation)
        return replace(wanted, routes=wanted.routes | self._resumed)

    async def _resumed_routes(self, bound: Binding) -> dict[int, Route]:
        """Return the routes that `--resume-at` asks for, unless it has been followed already."""
        if not (offsets := self._settings.resume_offsets(bound.topic)):
            return {}
        cursors, anchors = await self._cursors(bound)
        routes = {}
        for cursor in cursors:
            offset, done = offsets.get(cursor.place), cursor.route.resumed
            is_done = done and (done.next_offset, done.kafka_offset) == (cursor.next_offset, offset)
            if offset is not None and not is_done:
                routes[cursor.partition] = await anchors.resumed_route(cursor, offset)
        return routes

    async def _of_other_partitions(self, bound: Binding, incarnation: int) -> Binding:
        topic, now = bound.topic, self._now
        if incarnation > bound.incarnation:
            routes = await self._surviving_routes(bound)
            return replace(bound, identity=now, incarnation=incarnation, routes=routes)
        if bound.identity.is_surely(now):
            return bound
        if now.name and self._settings.moved_topic.get(topic) == now.name and now != bound.identity:
            cursors, anchors = await self._cursors(bound)
            routes = await routes_in_mirror(
                topic, cursors, anchors, skip_gaps=self._settings.skip_gaps
            )
            return replace(bound, identity=now, routes=routes)
        if bound.identity.differs_from(now):
            raise self._another_topic(bound, f"It is {now}, and the lake has read {bound.identity}")
        cursors, anchors = await self._cursors(bound)
        for cursor in cursors:
            if await anchors.match(cursor) is AnchorMatch.DIFFERENT:
                raise self._another_topic(bound, f"Partition {cursor.partition} differs")
        return bound if bound.identity.topic_id else replace(bound, identity=now)

    async def _implied(self, topic: str, incarnation: int) -> Binding:
        """Infer one from the streams' names, in a lake that is new or is older than bindings."""
        names = await stream_names(self._store)
        ours = [name for name in names if (fmt.kafka_partition(name) or [None])[0] == topic]
        newest = max(map(fmt.kafka_incarnation, ours), default=incarnation)
        return Binding(topic=topic, incarnation=newest)

    async def _surviving_routes(self, bound: Binding) -> dict[int, Route]:
        """Return the routes of the partitions that a new incarnation must not read again."""
        topic, was, now = bound.topic, bound.identity, self._now
        if was.differs_from(now) and was.cluster_id == now.cluster_id:
            return {}
        cursors, anchors = await self._cursors(bound)
        keep = f"Set --incarnation back to {topic}={bound.incarnation}"
        matches = (
            {}
            if was.differs_from(now)
            else {cursor: await anchors.match(cursor) for cursor in cursors}
        )
        intact = (
            {AnchorMatch.SAME, AnchorMatch.UNKNOWN} if was.is_surely(now) else {AnchorMatch.SAME}
        )
        routes = {
            cursor.partition: cursor.route for cursor, match in matches.items() if match in intact
        }
        may_be_a_mirror = was.cluster_id != now.cluster_id and now.name
        for cursor in cursors if may_be_a_mirror else ():
            if cursor.partition not in routes and await anchors.find(cursor) is not None:
                raise HaltError(
                    f"the topic {topic!r} holds copies of records that this lake has read, so a "
                    f"new incarnation would double rows. {keep} and give --moved-topic "
                    f"{topic}={now.name}."
                )
        if routes and not self._resumed and AnchorMatch.DIFFERENT not in matches.values():
            raise HaltError(
                f"the topic {topic!r} was neither recreated nor truncated, so a new incarnation "
                f"would double its rows. {keep}."
            )
        doubtful = [
            cursor.place
            for cursor in cursors
            if cursor.partition not in routes and await anchors.may_hold_what_was_read(cursor)
        ]
        if doubtful:
            raise HaltError(
                f"the topic {topic!r} begins with records as old as those that this lake has "
                "read, as a truncated topic or a mirror does, so reading it from its start could "
                f"double rows. To go on, {how_to_resume(topic, doubtful)} If it holds only new "
                "records, that is its first offset."
            )
        return routes

    async def _cursors(self, bound: Binding) -> tuple[list[Cursor], Anchors]:
        places = {name: fmt.kafka_partition(name) for name in await stream_names(self._store)}
        numbers = sorted(at[1] for name, at in places.items() if at and bound.stream(at[1]) == name)
        commits = await in_parallel(
            lambda n: CommitLog(self._store, bound.stream(n)).peek(), numbers
        )
        cursors = []
        for number, commit in zip(numbers, commits, strict=True):
            route = bound.route(number)
            position = route.renumbered(commit.progress)
            if position.next_offset is not None and number not in self._resumed:
                last = commit.progress.anchor
                latest = max(commit.arrival_clock_micros, last.timestamp_micros if last else -1)
                cursors.append(Cursor(number, route, position.next_offset, position.anchor, latest))
        return cursors, Anchors(
            self._history, await self._history.offset_ranges() if cursors else {}
        )

    def _another_topic(self, bound: Binding, evidence: str) -> HaltError:
        topic, now = bound.topic, self._now
        text = (
            f"the topic {topic!r} does not hold the records that this lake read from it: it was "
            "recreated or truncated, or --brokers names another cluster. To read it from its "
            f"start, restart with --incarnation {topic}={bound.incarnation + 1}. {evidence}."
        )
        if now.name and now != bound.identity:
            text += f" If it is a mirror, restart with --moved-topic {topic}={now.name} instead."
        return HaltError(text)


async def _newest_binding(store: Store, topic: str) -> Binding | None:
    keys = [key for key in await store.list(fmt.TOPICS_FOLDER) if fmt.topic_bound_by(key) == topic]
    if not keys:
        return None
    if (data := await store.get(keys[-1])) is None:
        raise HaltError(f"{keys[-1]} is missing: put it back, under that name")
    binding = fmt.decode(keys[-1], data, Binding)
    if fmt.binding_key(binding.topic, binding.seq) != keys[-1]:
        raise HaltError(f"{keys[-1]} is damaged (it holds another): put an intact copy of it back")
    return binding


async def _offer_binding(store: Store, binding: Binding) -> None:
    """Another replica's may take its number instead: read the newest afterwards."""
    await store.create(fmt.binding_key(binding.topic, binding.seq), fmt.encode(binding))
