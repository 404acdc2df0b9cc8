"""Gives a decoder the registry's schemas, and decides when one is missing for good.

"Not found" is also the answer of a follower that lags, and to a reader who lacks a right. So
records wait before they are rejected. Junk must not stall a topic, so a wait in vain halves the
topic's next one, down to a second.
"""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from stream_svc.codecs.decoder import Decoder
from stream_svc.codecs.framing import Framed
from stream_svc.codecs.mapping.values import OtherSchema
from stream_svc.errors import BadRecordError, UnavailableError
from stream_svc.kafka.registry import NotFoundError, Registry, Wanted
from stream_svc.logs import log

_ASK_AGAIN_SECONDS, _SHORTEST_WAIT_SECONDS = 0.5, 1
_BUSY_SECONDS = 5
"""After so long, the caller gets to report the delay, and to stop if it must."""
_AT_ONCE = 16
_REMEMBERED_IDS = 100_000
_RESTORED_AFTER_WAITS = 120
"""Halved waits add up to two whole ones, which is a sixtieth of this time."""


class _Wait(NamedTuple):
    seconds: float
    ends_at: float


@dataclass
class _Topic:
    patience: float = 0
    restored_at: float = 0
    waits: dict[bytes, _Wait] = field(default_factory=dict)
    """By header. Those that have ended stay, so that no id is waited for twice."""
    asked: tuple[bytes, float, str] = (b"", 0, "")
    """The last header that had to wait, when, and why. Many partitions ask as one."""


class SchemaAwaitedError(UnavailableError):
    """Unlike an outage, it ends by itself."""


class WriterSchemas:
    def __init__(self, registry: Registry, decoder: Decoder, wait_seconds: float) -> None:
        self._registry, self._decoder, self._wait_seconds = registry, decoder, wait_seconds
        self._topics: dict[str, _Topic] = defaultdict(_Topic)

    async def fetch(self, framed: Framed, no_schema: dict[bytes, str]) -> None:
        """Add the schemas that these records need, and note why of any that cannot be had.

        After UnavailableError, call again with the same `no_schema`: it holds the progress.
        """
        left = [one for one in self._decoder.unknown_schema_ids(framed) if one not in no_schema]
        topic, began, count = self._topics[framed.topic], time.monotonic(), 1
        awaited, asked_at, problem = topic.asked
        if awaited in left and began < asked_at + _ASK_AGAIN_SECONDS:
            raise SchemaAwaitedError(problem)
        while left:
            if (now := time.monotonic()) > began + _BUSY_SECONDS:
                raise SchemaAwaitedError(f"{len(left)} schema ids are still to be looked up")
            headers = left[:count]
            errors = await asyncio.gather(*(self._add(header, framed) for header in headers))
            for header, error in zip(headers, errors, strict=True):
                if isinstance(error, UnavailableError):
                    # A registry lags most when it has just come back.
                    topic.waits = {h: w for h, w in topic.waits.items() if w.ends_at < began}
                    raise error
                if isinstance(error, NotFoundError):
                    if header not in topic.waits:
                        self._start_waits(framed.topic, left, now, str(error))
                    self._wait_for(topic, header, now, str(error))
                if error:
                    no_schema[header] = str(error)
            left, count = left[count:], _AT_ONCE

    async def fetch_all(self, framed: Framed, no_schema: dict[bytes, str]) -> None:
        """For a caller with nothing else to do meanwhile. Only an outage is raised."""
        while True:
            with suppress(SchemaAwaitedError):
                return await self.fetch(framed, no_schema)
            await asyncio.sleep(_ASK_AGAIN_SECONDS)

    async def _add(self, header: bytes, framed: Framed) -> Exception | None:
        is_from_a_header = any(sent.startswith(header) for sent in framed.ids_in_headers)
        try:
            schema = await self._registry.schema(Wanted(header, framed.topic, is_from_a_header))
            if isinstance(schema, OtherSchema) and schema.kind == "PROTOBUF":
                schema = await _with_descriptors(schema)
            self._decoder.add_schema(header, schema, framed.topic)
        except (BadRecordError, UnavailableError) as error:
            return error
        self._topics[framed.topic].waits.pop(header, None)
        return None

    def _start_waits(self, name: str, headers: list[bytes], now: float, cause: str) -> None:
        """For all the ids in hand at once."""
        topic = self._topics[name]
        if now >= topic.restored_at:
            topic.patience = self._wait_seconds
            topic.restored_at = now + _RESTORED_AFTER_WAITS * self._wait_seconds
        for header in list(islice(topic.waits, max(len(topic.waits) - _REMEMBERED_IDS, 0))):
            del topic.waits[header]
        seconds = max(topic.patience, min(self._wait_seconds, _SHORTEST_WAIT_SECONDS))
        for header in headers:
            topic.waits.setdefault(header, _Wait(seconds, now + seconds))
        if seconds:
            log.warning("waiting for a schema", topic=name, seconds=seconds, cause=cause)

    def _wait_for(self, topic: _Topic, header: bytes, now: float, cause: str) -> None:
        wait = topic.waits[header]
        if now < wait.ends_at:
            problem = (
                f"{cause}. Waiting up to {wait.seconds:g} s for the schema registry to have it, "
                "before its records are rejected (--schema-registry-wait)."
            )
            topic.asked = (header, now, problem)
            raise SchemaAwaitedError(problem)
        if wait.seconds:
            topic.patience = min(topic.patience, wait.seconds / 2)
            topic.waits[header] = _Wait(0, wait.ends_at)


async def _with_descriptors(schema: OtherSchema) -> OtherSchema:
    from stream_svc.kafka.protoc import compiled  # few need to load Protobuf

    try:
        return schema._replace(descriptors=await compiled(schema.files))
    except BadRecordError as error:
        return schema._replace(problem=str(error))
