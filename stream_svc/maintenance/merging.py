"""Chooses the files of a folder that are to become one, and makes that file."""

import heapq
import time
from collections.abc import Iterable

import pyarrow as pa

from stream_svc.lake import format as fmt
from stream_svc.lake.encoding import as_parquet
from stream_svc.lake.format import Covered, Intent, Merged, Published, streams_of
from stream_svc.model.tables import Table


def next_inputs(files: Iterable[Published], written_by: float, most_bytes: int) -> list[Published]:
    """Files of which any first few may be merged, oldest first; none if that gains nothing.

    An intent covers a stream's files up to a number, so each stream's are taken in order.
    """
    small: list[Published] = []
    by_stream: dict[str, list[Published]] = {}
    too_young = set()
    for file in sorted(files, key=lambda file: fmt.origin_of(file.visible)):
        stream = fmt.origin_of(file.visible).stream
        if isinstance(file, Merged):
            small += [file] if file.memory_bytes < most_bytes // 2 else []
        elif stream in too_young or (file.written_at or 0) > written_by:
            too_young.add(stream)
        else:
            by_stream.setdefault(stream, []).append(file)
    in_order = heapq.merge(*by_stream.values(), key=lambda file: file.written_at or 0)
    return next((group for group in _by_incarnation([*small, *in_order]) if len(group) > 1), [])


def _by_incarnation(files: list[Published]) -> list[list[Published]]:
    """Groups in each of which a topic and a partition name one stream."""
    groups: list[tuple[dict[object, str], list[Published]]] = []
    for file in files:
        places = {fmt.kafka_partition(stream) or stream: stream for stream in streams_of(file)}
        for streams, group in groups:
            if all(streams.get(place, stream) == stream for place, stream in places.items()):
                streams.update(places.items())
                group.append(file)
                break
        else:
            groups.append((dict(places.items()), [file]))
    return [group for _, group in groups]


def merged(
    table: Table, visible: str, inputs: list[Published], pieces: list[pa.Table]
) -> tuple[Merged, bytes]:
    """Empties `pieces`, to free their memory. Rows of equal time keep their order."""
    # A column that only some releases wrote is kept, and is null in the others' rows.
    rows = pa.concat_tables(pieces, promote_options="default")
    pieces.clear()
    rows = rows.sort_by(table.date_column)
    data = as_parquet(rows, rows.schema)
    return Merged(
        visible,
        len(rows),
        len(data),
        fmt.checksum(data),
        round(time.time(), 3),
        streams=tuple(sorted({stream for file in inputs for stream in streams_of(file)})),
        memory_bytes=rows.nbytes,
    ), data


def intent_after(last: Intent, inputs: list[Published], output: Merged, staged: str) -> Intent:
    covered = dict(last.covered)
    for file in inputs:
        if not isinstance(file, Merged):
            stream, seq = fmt.origin_of(file.visible)
            covered[stream] = Covered(seq, covered.get(stream, Covered()).rows + file.rows)
    kept = (file for file in last.files if file not in inputs)
    return Intent(seq=last.seq + 1, staged=staged, files=(*kept, output), covered=covered)
