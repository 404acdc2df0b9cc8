"""Decodes the records of all a replica's partitions, and reports those that it has to reject."""

import math
from collections import defaultdict, deque

import numpy as np
import pyarrow as pa

from stream_svc.codecs.decoder import Decoded, Decoder
from stream_svc.codecs.framing import Framed
from stream_svc.codecs.reject_causes import RecentReject, RejectCauses
from stream_svc.codecs.times import ASSUMED_UTC
from stream_svc.columnar.arrays import Ints
from stream_svc.kafka.feed import Records
from stream_svc.kafka.registry import Registry
from stream_svc.kafka.writer_schemas import WriterSchemas
from stream_svc.logs import ThrottledWarning, log
from stream_svc.model.event import Reject
from stream_svc.model.tables import reject_rows, without_payloads

_RECENT_REJECTS, _SKIPS_TO_WARN_OF = 20, 100


class RecordDecoder:
    def __init__(
        self,
        decoder: Decoder,
        registry: Registry | None = None,
        schema_wait_seconds: float = 0,
        *,
        keeps_payloads: bool = True,
    ) -> None:
        self._decoder, self._keeps_payloads = decoder, keeps_payloads
        self._skipped_by_topic: dict[str, float] = defaultdict(int)
        """Since the start, for as long as the topic has given no event."""
        self._schemas = WriterSchemas(registry, decoder, schema_wait_seconds) if registry else None
        self._warn_of_rejects = ThrottledWarning("records were refused; see the rejects table")
        self.recent_rejects: deque[RecentReject] = deque(maxlen=_RECENT_REJECTS)
        self.reject_causes = RejectCauses()

    def needs_schemas(self, framed: Framed, no_schema: dict[bytes, str]) -> bool:
        unknown = self._decoder.unknown_schema_ids(framed)
        return self._schemas is not None and any(one not in no_schema for one in unknown)

    async def fetch_schemas(self, framed: Framed, no_schema: dict[bytes, str]) -> None:
        """Fetch the schemas that these records need. `no_schema` gets why any does not exist."""
        if self._schemas:
            await self._schemas.fetch(framed, no_schema)

    def decode(self, framed: Framed, no_schema: dict[bytes, str]) -> Decoded:
        warned = self._decoder.times.assumed_utc
        decoded = self._decoder.decode(framed, no_schema)
        if self._decoder.times.assumed_utc and not warned:
            log.warning(ASSUMED_UTC)
        skipped = self._skipped_by_topic[framed.topic] + decoded.skipped
        if skipped >= _SKIPS_TO_WARN_OF and not len(decoded.events):
            log.warning(
                "the mapping has skipped every record so far: try it with `stream-svc preview`",
                topic=framed.topic,
            )
        is_settled = len(decoded.events) or skipped >= _SKIPS_TO_WARN_OF
        self._skipped_by_topic[framed.topic] = -math.inf if is_settled else skipped
        return decoded

    def report_rejects(
        self, rejects: dict[int, Reject], topic: str, partition: int, records: Records, stamps: Ints
    ) -> pa.RecordBatch:
        """Warn of a batch's rejects, and return their rows. They are by place in `records`."""
        rows, offsets = np.array(list(rejects)), records.offsets
        placed = [
            RecentReject(topic, partition, int(offsets[row]), int(stamps[row]), rejects[row].reason)
            for row in rows.tolist()
        ]
        self.recent_rejects.extend(placed)
        self.reject_causes.add(placed)
        self._warn_of_rejects(
            len(rows),
            example=rejects[rows[0]].reason,
            topic=topic,
            partition=partition,
            offset=int(offsets[rows[0]]),
        )
        is_mapped = self._decoder.mapping_of(topic)
        context = records.context.take(rows) if records.context and is_mapped else None
        found = reject_rows(
            rejects.values(), topic, partition, offsets[rows], stamps[rows], context
        )
        return found if self._keeps_payloads else without_payloads(found)
