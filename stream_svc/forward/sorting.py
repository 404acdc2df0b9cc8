"""Sorts each job's events by time, in bounded memory, for files that are read whole."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from stream_svc.adapters.chunks import Chunk, joined
from stream_svc.adapters.tacc_stats import match_samples_to_jobs
from stream_svc.columnar.arrays import Keys, concat
from stream_svc.errors import ServiceError
from stream_svc.forward import metrics
from stream_svc.forward.message_builder import MessageBuilder
from stream_svc.forward.messages import as_events, in_time_order, non_event_messages
from stream_svc.forward.metrics import ForwardRecorder
from stream_svc.forward.since import without_jobs_ended_before
from stream_svc.kafka.sender import Message
from stream_svc.model.tables import EVENT

SORT_BYTES = 128 * 2**20
_BUCKETS = 64


def messages_of(
    chunks: Iterable[Chunk], builder: MessageBuilder, recorder: ForwardRecorder
) -> Iterator[list[Message]]:
    keys, since = builder.keys, builder.since.since
    with ExitStack() as files:
        sorter = _Sorter(files)
        for chunk in chunks:
            yield non_event_messages(chunk)
            sorter.add(chunk.events.select(EVENT.names))
        for bucket in sorter.buckets():
            read = joined([])._replace(events=bucket)
            events = match_samples_to_jobs(read, builder.translator.report.remarks).events
            if since is not None:
                events = without_jobs_ended_before(since, events)
            recorder.count(metrics.RECORDS, "skipped", by=len(bucket) - len(events))
            for some in in_time_order(events):
                yield keys.messages(as_events(some))


class _Sorter:
    """What is too large to sort at once is spilled to temporary files, in buckets by job."""

    def __init__(self, files: ExitStack) -> None:
        self._files = files
        self._batches: list[pa.RecordBatch] = []
        self._bytes = 0
        self._spilled: list[tuple[IO[bytes], pa.RecordBatchStreamWriter]] = []

    def add(self, events: pa.RecordBatch) -> None:
        if len(events):
            self._batches.append(events)
            self._bytes += events.nbytes
        if self._bytes > SORT_BYTES:
            self._spill()

    def buckets(self) -> Iterator[pa.RecordBatch]:
        """Each bucket has all the events of its jobs."""
        if self._spilled:
            self._spill()
        elif self._batches:
            yield concat(self._take())
        for file, _ in self._spilled:
            file.seek(0)
            if batches := list(pa.ipc.open_stream(file)):
                yield concat(batches)

    def _take(self) -> list[pa.RecordBatch]:
        batches, self._batches, self._bytes = self._batches, [], 0
        return batches

    def _spill(self) -> None:
        try:
            while len(self._spilled) < _BUCKETS:
                file = self._files.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
                options = pa.ipc.IpcWriteOptions(compression="lz4")
                writer = pa.ipc.new_stream(file, self._batches[0].schema, options=options)
                self._spilled.append((file, self._files.enter_context(writer)))
            for events in self._take():
                bucket = _array_hashes(events) % np.uint64(_BUCKETS)
                for number, (_, writer) in enumerate(self._spilled):
                    writer.write_batch(events.filter(bucket == number))
        except OSError as error:
            raise ServiceError(
                f"cannot sort the events in {tempfile.gettempdir()}: {error}. Set TMPDIR to a "
                "folder with more room."
            ) from None


def _array_hashes(events: pa.RecordBatch) -> Keys:
    """A TACC Stats sample names no cluster, and only the array of the task that it belongs to."""
    arrays = pc.list_element(pc.split_pattern(events["job_id"], ".", max_splits=1), 0)
    return np.fromiter(map(xxh3_64_intdigest, arrays.cast(pa.binary()).to_pylist()), np.uint64)
