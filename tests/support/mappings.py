"""A mapping's events for some records, in this process."""

import json

from stream_svc.codecs.decoder import Decoder
from stream_svc.codecs.framing import frame
from stream_svc.codecs.mapping.query import SqlMapping
from tests.support.rows import plain_rows

IN_HOUSE = """
SELECT value->>'$.meta.ts' AS time, value->>'$.job.id' AS job_id,
       CASE value->>'status' WHEN 'PENDING' THEN 'submitted' WHEN 'ACTIVE' THEN 'running'
                             WHEN 'DONE' THEN 'succeeded' ELSE 'failed' END AS event,
       (value->>'$.job.millicores')::DOUBLE / 1000 AS cpu
WHERE value->>'kind' = 'job'
"""


def in_house(status, hour=0, job="a", millicores=500, kind="job"):
    meta = {"ts": f"2026-01-01T{hour:02}:00:00Z"}
    return {
        "kind": kind,
        "meta": meta,
        "status": status,
        "job": {"id": job, "millicores": millicores},
    }


def decoder_for(text, zone=None):
    return Decoder("default", zone, {"": SqlMapping("test.sql", text, zone)})


def decoded(decoder, records):
    """Bytes and None go as they are, and anything else as JSON."""
    raw = [r if isinstance(r, bytes | None) else json.dumps(r).encode() for r in records]
    return decoder.decode(frame(raw))


def events_of(result):
    """Without their empty fields. Times are in microseconds."""
    return [
        {k: v for k, v in row.items() if v not in ({}, [])} for row in plain_rows(result.events)
    ]
