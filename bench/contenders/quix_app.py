"""Quix Streams, with its RocksDB state and changelog. It runs in an environment of its own.

State and offsets survive a restart; rows are written at least once. It has no reorder window, no
`runs` or `tasks` table, and never forgets an ended job.
"""

import gc
import io
import itertools
import json
import sys
import uuid
from pathlib import Path
from typing import Any

import fastavro
from fastavro.schema import to_parsing_canonical_form
from quixstreams import Application, State
from quixstreams.models import Deserializer, SerializationContext
from quixstreams.sinks import BatchingSink, SinkBatch

from bench.contenders.job_logic import ENDINGS, Row, apply, end, write_table
from stream_svc.model.event import EVENT_SCHEMA, MICROS_PER_SECOND

# The canonical form has no logical types, so times stay integers, which JSON state can hold.
SCHEMA = fastavro.parse_schema(json.loads(to_parsing_canonical_form(EVENT_SCHEMA)))
# Quix's docs advise rarer checkpoints for less I/O, at the price of memory.
COMMIT_SECONDS = 60
COMMIT_RECORDS = 200_000


class SingleObject(Deserializer):
    """Quix's own Avro deserializer does not know the single-object header."""

    def __call__(self, value: bytes, ctx: SerializationContext) -> Any:
        return fastavro.schemaless_reader(io.BytesIO(value[10:]), SCHEMA)


def track(event: Row, state: State) -> tuple[Row, Row | None] | None:
    """The `events` row and any `jobs` row, or None for a duplicate.

    State is scoped to the record's key, the job. One entry holds both the job and what it has
    seen, so that an event costs one read and one write.
    """
    key, name = event["task_id"] or "", event["event"]
    job, seen = state.get(key) or (None, [])
    if (identity := [name, event["time"], event["event_id"]]) in seen:
        return None
    seen.append(identity)
    job = job or {"state": None, "num_runs": 0}
    apply(job, event, MICROS_PER_SECOND)
    ended = name in ENDINGS
    state.set(key, (None if ended else job, seen))
    return event, end(job, event) if ended and event["task_id"] is None else None


class Tables(BatchingSink):
    """Quix's Parquet format infers types, so it cannot write a map column.

    One sink takes both tables, because a branch in a dataframe copies every value.
    """

    def __init__(self, lake: Path) -> None:
        super().__init__()
        self._lake, self._file_numbers = lake, itertools.count()

    def write(self, batch: SinkBatch) -> None:
        pairs, number = [item.value for item in batch if item.value], next(self._file_numbers)
        write_table(self._lake, "events", number, [event for event, _ in pairs])
        write_table(self._lake, "jobs", number, [job for _, job in pairs if job])


def main(brokers: str, topic: str, records: int, lake: Path) -> None:
    consumed = itertools.count(1)

    def stop_at_the_end(topic: str, partition: int, offset: int) -> None:
        if next(consumed) == records:
            app.stop()

    lake.mkdir(parents=True, exist_ok=True)
    app = Application(
        brokers,
        consumer_group=f"quix-{uuid.uuid4().hex}",  # which also names the changelog
        auto_offset_reset="earliest",
        state_dir=lake / "_state",
        commit_interval=COMMIT_SECONDS,
        commit_every=COMMIT_RECORDS,
        on_message_processed=stop_at_the_end,
        loglevel="WARNING",
    )
    events = app.dataframe(app.topic(topic, value_deserializer=SingleObject()))
    events.apply(track, stateful=True).sink(Tables(lake))
    app.run()


if __name__ == "__main__":
    gc.set_threshold(100_000)  # as the service does
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), Path(sys.argv[4]))
