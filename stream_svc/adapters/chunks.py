"""Gathers what adapters give into checked batches."""

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_svc.adapters.kit.base import Columns, Item, Translated
from stream_svc.codecs.checks import check_events
from stream_svc.codecs.lenient import Event
from stream_svc.columnar.arrays import concat, empty_batch
from stream_svc.columnar.sizes import BATCH_BYTES
from stream_svc.model.event import Reject
from stream_svc.model.tables import EVENT, reject_rows, with_source

_FIRST_ITEMS, _MOST_ITEMS = 64, 4096


class Chunk(NamedTuple):
    """Both batches have their source columns."""

    events: pa.RecordBatch
    rejects: pa.RecordBatch
    auxiliary: list[Translated]
    """The records that are not about one job."""


def joined(chunks: Iterable[Chunk]) -> Chunk:
    events, rejects, auxiliary = zip(_chunk_of("", [], None, 0), *chunks, strict=True)
    return Chunk(
        concat(list(events)), concat(list(rejects)), [x for some in auxiliary for x in some]
    )


def in_chunks(items: Iterable[Item], received_at: int) -> Iterator[Chunk]:
    """Each chunk is of one source. Events stay in their order.

    Events that share a large value are small until they are in a batch. Weighing each would be
    slow, so a chunk's length follows from the size of the one before.
    """
    singles: list[Translated] = []
    wanted = _FIRST_ITEMS
    for item in items:
        if singles and (item.source != singles[0].source or len(singles) >= wanted):
            yield (chunk := _chunk_of(singles[0].source, singles, None, received_at))
            size = chunk.events.get_total_buffer_size() + chunk.rejects.get_total_buffer_size()
            wanted = min(BATCH_BYTES * len(singles) // (size + 1), 4 * wanted, _MOST_ITEMS) or 1
            singles = []
        if isinstance(item, Translated):
            singles.append(item)
        else:
            yield _chunk_of(item.source, singles, item, received_at)
            singles = []
    if singles:
        yield _chunk_of(singles[0].source, singles, None, received_at)


def _chunk_of(
    source: str, singles: list[Translated], columns: Columns | None, received_at: int
) -> Chunk:
    given: list[tuple[int, Event]] = []
    refused: list[tuple[int, Reject]] = []
    auxiliary = []
    for single in singles:
        if isinstance(value := single.value, dict):
            given.append((single.line, value))
        elif isinstance(value, Reject):
            refused.append((single.line, value))
        else:
            auxiliary.append(single)
    try:
        events = _as_batch([event for _, event in given])
    except (pa.ArrowException, OverflowError, UnicodeError):
        problems = [_type_problem(event) for _, event in given]
        refused += [
            (at, _refusal(p, one)) for (at, one), p in zip(given, problems, strict=True) if p
        ]
        given = [pair for pair, problem in zip(given, problems, strict=True) if not problem]
        events = _as_batch([event for _, event in given])
    lines = np.array([line for line, _ in given], np.int64)
    if columns:
        events = concat([events, columns.events] if given else [columns.events])
        lines = np.append(lines, columns.lines)

    events, bad_rows = check_events(events)
    if bad_rows:
        refused += [(int(lines[r]), _refusal(p, _as_event(events, r))) for r, p in bad_rows.items()]
        good = np.delete(np.arange(len(lines)), list(bad_rows))
        events, lines = events.take(good), lines[good]
    refused.sort(key=lambda pair: pair[0])
    bad_lines, times = np.array([at for at, _ in refused]), np.full(len(refused), received_at)
    rejects = reject_rows([record for _, record in refused], source, None, bad_lines, times)
    return Chunk(with_source(events, source, None, lines), rejects, auxiliary)


def _as_batch(events: list[Event]) -> pa.RecordBatch:
    if not events:
        return empty_batch(EVENT)
    # Arrow looks up every field of the type in every event, and a scheduler sets few of them.
    names = set[str]().union(*events)
    given = pa.array(events, pa.struct([column for column in EVENT if column.name in names]))
    columns = [
        given.field(column.name) if column.name in names else pa.nulls(len(events), column.type)
        for column in EVENT
    ]
    return pa.RecordBatch.from_arrays(columns, schema=EVENT)


def _type_problem(event: Event) -> str | None:
    for column in EVENT:
        try:
            pa.scalar(event.get(column.name), column.type)
        except (pa.ArrowException, OverflowError, UnicodeError):
            return f"{column.name} is out of range, or not of its type"
    return None


def _as_event(events: pa.RecordBatch, row: int) -> Event:
    values = {name: events[name][row] for name in EVENT.names}
    return {
        name: value.value if pa.types.is_timestamp(value.type) else value.as_py()
        for name, value in values.items()
        if value.is_valid
    }


def _refusal(reason: str, event: Event) -> Reject:
    """With the event as its payload: the scheduler's own record may hold secrets."""
    return Reject(reason, json.dumps(event, default=repr).encode())
