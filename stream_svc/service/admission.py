"""Decodes the records of one or more partitions at once, and gives each operator its own."""

from collections import defaultdict
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from stream_svc.codecs.decoder import Decoded
from stream_svc.codecs.framing import Framed, frame
from stream_svc.columnar.arrays import Ints
from stream_svc.engine.engine import identified
from stream_svc.kafka.feed import Records
from stream_svc.model.frame import Frame
from stream_svc.model.tables import with_source
from stream_svc.service.record_decoder import RecordDecoder
from stream_svc.stream.auxiliary import SourcedRecord
from stream_svc.stream.operator import StreamOperator


class Arrivals(NamedTuple):
    """One partition's next records."""

    operator: StreamOperator
    topic: str
    partition: int
    records: Records
    stamps: Ints
    no_schema: dict[bytes, str]
    """By header, why a writer schema could not be had."""


def admit(decoder: RecordDecoder, streams: list[Arrivals]) -> list[Framed | None]:
    """For each, None once it is admitted, or else the records whose schemas must be fetched."""
    alike: dict[object, list[Arrivals]] = defaultdict(list)
    for stream in streams:
        alike[stream.topic, *stream.no_schema.items()].append(stream)
    waiting: dict[StreamOperator, Framed] = {}
    for group in alike.values():
        waiting |= _admit_alike(decoder, group)
    return [waiting.get(stream.operator) for stream in streams]


def _admit_alike(decoder: RecordDecoder, streams: list[Arrivals]) -> dict[StreamOperator, Framed]:
    first, records = streams[0], Records.concat([stream.records for stream in streams])
    framed = frame(records.values, first.topic, records.schema_ids, records.context)
    if decoder.needs_schemas(framed, first.no_schema):
        if len(streams) == 1:
            return {first.operator: framed}
        # Those that do not need the schema must not wait for it.
        return {k: v for stream in streams for k, v in _admit_alike(decoder, [stream]).items()}
    decoded = decoder.decode(framed, first.no_schema)
    counts = [len(stream.records) for stream in streams]
    bounds, positions = [0, *accumulate(counts)], decoded.positions
    partitions = np.repeat([stream.partition for stream in streams], counts)[positions]
    sourced = with_source(decoded.events, first.topic, partitions, records.offsets[positions])
    events = identified(sourced).split(np.searchsorted(positions, bounds).tolist())
    shares = [decoded.between(*span) for span in pairwise(bounds)] if streams[1:] else [decoded]
    for stream, own_events, share in zip(streams, events, shares, strict=True):
        _give(decoder, stream, own_events, share)
    return {}


def _give(decoder: RecordDecoder, stream: Arrivals, events: Frame, decoded: Decoded) -> None:
    operator, topic, partition, records, stamps, _ = stream
    operator.admit(events, stamps, decoded.positions)
    operator.admit_auxiliary(
        [
            SourcedRecord(record, topic, partition, int(records.offsets[row]))
            for row, record in decoded.auxiliary.items()
        ]
    )
    operator.count_mapped(decoded.skipped, decoded.extra)
    if decoded.rejects:
        operator.reject(decoder.report_rejects(decoded.rejects, topic, partition, records, stamps))
