"""Reads stored rejects again, with today's settings, schemas and mappings."""

import asyncio
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_svc.codecs.context import CONTEXT
from stream_svc.codecs.decoder import Decoder
from stream_svc.codecs.framing import frame
from stream_svc.columnar.arrays import Ints, concat, empty_batch, is_set
from stream_svc.files.schemas import decoder_for
from stream_svc.kafka.from_settings import registry_of
from stream_svc.kafka.writer_schemas import WriterSchemas
from stream_svc.model.auxiliary import AuxiliaryRecord
from stream_svc.model.tables import EVENT, REJECTS, conformed, with_source
from stream_svc.settings.commands import DecodingSettings


class Reread(NamedTuple):
    """Each number is a row of the rejects that were given."""

    events: pa.RecordBatch
    """With the source columns of their rejects, and in their order."""
    origins: Ints
    """Of each event."""
    auxiliary: dict[int, AuxiliaryRecord]
    reasons: dict[int, str]
    """Why each is still rejected. Through a mapping, it may have given some events even so."""
    skipped: list[int]
    """Those of which a mapping makes no row."""


async def reread(
    rejects: pa.RecordBatch, settings: DecodingSettings, decoder: Decoder | None = None
) -> Reread:
    """Raises UnavailableError if the registry does not answer. Many calls may share a decoder."""
    rejects, decoder = conformed(rejects, REJECTS.schema), decoder or decoder_for(settings)
    has_payload = is_set(rejects["payload"])
    reasons = {row: rejects["reason"][row].as_py() for row in np.flatnonzero(~has_payload).tolist()}
    by_place: dict[tuple[str, int | None], list[int]] = defaultdict(list)
    places = zip(
        rejects["source"].to_pylist(), rejects["source_partition"].to_pylist(), strict=True
    )
    for row, place in enumerate(places):
        if has_payload[row]:
            by_place[place].append(row)
    origins = [np.empty(0, np.int64)]
    auxiliary: dict[int, AuxiliaryRecord] = {}
    batches = [with_source(empty_batch(EVENT), "", None, origins[0])]
    async with registry_of(settings) as registry:
        for (source, partition), listed in by_place.items():
            some, rows = rejects.take(listed), np.array(listed)
            topic, values = "" if partition is None else source, some["payload"]
            kept = [some[name] for name in ("record_key", "received_at", "record_headers")]
            context = pa.record_batch(kept, CONTEXT) if topic else None
            framed = frame(values.cast(pa.large_binary()), topic, context=context)
            no_schema: dict[bytes, str] = {}
            if registry:
                await WriterSchemas(registry, decoder, 0).fetch_all(framed, no_schema)
            decoded = await asyncio.to_thread(decoder.decode, framed, no_schema)
            offsets = some["source_offset"].take(decoded.positions)
            batches.append(with_source(decoded.events, source, partition, offsets))
            origins.append(rows[decoded.positions])
            reasons |= {listed[at]: reject.reason for at, reject in decoded.rejects.items()}
            auxiliary |= {listed[at]: record for at, record in decoded.auxiliary.items()}
    order = np.argsort(origin := np.concatenate(origins), kind="stable")
    skipped = set(range(len(rejects))).difference(origin.tolist(), reasons, auxiliary)
    return Reread(concat(batches).take(order), origin[order], auxiliary, reasons, sorted(skipped))
