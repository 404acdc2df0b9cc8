"""What all partitions of a replica share."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar

from stream_svc.codecs.decoder import Decoded, Decoder
from stream_svc.codecs.framing import Framed
from stream_svc.codecs.times import ASSUMED_UTC
from stream_svc.engine.engine import Engine
from stream_svc.kafka.registry import Registry
from stream_svc.kafka.writer_schemas import WriterSchemas
from stream_svc.lake.store import Store
from stream_svc.lake.writer import Encoder
from stream_svc.logs import ThrottledWarning, log
from stream_svc.metrics.recorder import Recorder
from stream_svc.service.job_set_spread import SpreadWatch
from stream_svc.settings.engine import RunSettings
from stream_svc.stream.budget import Budget
from stream_svc.stream.operator import StreamOperator
from stream_svc.stream.tracking import Tracking

T = TypeVar("T")


class RecentReject(NamedTuple):
    topic: str
    partition: int
    offset: int
    received_at: int
    reason: str


@dataclass
class Context:
    settings: RunSettings
    store: Store
    recorder: Recorder
    decoder: Decoder
    registry: Registry | None
    engine_thread: ThreadPoolExecutor
    """A single thread: it keeps the event loop free, and serves as every operator's lock."""
    operators: dict[str, StreamOperator] = field(default_factory=dict)
    """Those of the streams that are being followed."""
    recent_rejects: deque[RecentReject] = field(default_factory=lambda: deque(maxlen=20))
    warn_of_rejects: ThrottledWarning = field(
        default_factory=lambda: ThrottledWarning("records were refused; see the rejects table")
    )
    warn_of_outage: ThrottledWarning = field(
        default_factory=lambda: ThrottledWarning("waiting out an outage")
    )

    released: dict[str, tuple[float, StreamOperator]] = field(default_factory=dict)
    """Operators that have just stopped, and when: the last push before an exit reports them."""

    def __post_init__(self) -> None:
        self._tracking = Tracking(self.settings, self.recorder)
        self.encoder = Encoder(self.compute)
        self.spread_watch = SpreadWatch(self.recorder)

    @property
    def budget(self) -> Budget:
        return Budget(self.settings.memory_budget)

    def new_operator(self, engine: Engine, side_state: dict[str, bytes]) -> StreamOperator:
        return self._tracking.new_operator(engine, side_state)

    def compute(self, work: Callable[[], T]) -> asyncio.Future[T]:
        """Queue the work at once: it runs before any that is queued later."""
        return asyncio.get_running_loop().run_in_executor(self.engine_thread, work)

    async def fetch_schemas(self, framed: Framed, no_schema: dict[bytes, str]) -> None:
        """Add the writer schemas that these records need. Note why, of any that does not exist."""
        if self._writer_schemas:
            await self._writer_schemas.fetch(framed, no_schema)

    @cached_property
    def _writer_schemas(self) -> WriterSchemas | None:
        if not self.registry:
            return None
        return WriterSchemas(self.registry, self.decoder, self.settings.schema_registry_wait)

    def decode(self, framed: Framed, no_schema: dict[bytes, str]) -> Decoded:
        warned = self.decoder.times.assumed_utc
        decoded = self.decoder.decode(framed, no_schema)
        if self.decoder.times.assumed_utc and not warned:
            log.warning(ASSUMED_UTC)
        return decoded
