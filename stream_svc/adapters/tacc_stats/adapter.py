"""Makes a `usage` event of each sample, joining a host's files in whatever order they come."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from stream_svc.adapters.kit.base import Adapter, Columns, Item, Options, Piece, Remarks, Translated
from stream_svc.adapters.kit.state import SavedState, keep_latest
from stream_svc.adapters.kit.text import BOM, numbered_lines
from stream_svc.adapters.tacc_stats.job_matching import SAMPLE_ID
from stream_svc.adapters.tacc_stats.samples import Header, Sample, SampleReader
from stream_svc.adapters.tacc_stats.usage import increments, memory_used, ran_between
from stream_svc.codecs.lenient import Event
from stream_svc.model.event import Reject
from stream_svc.model.tables import EVENT

_PROPERTY = re.compile(rb"^[ \t]*\$(?:tacc_stats|hpcperfstats|hostname)[ \t]+\S", re.MULTILINE)
_SCHEMA = re.compile(rb"^[ \t]*!\w+[ \t]+\w", re.MULTILINE)
_UP_TO_THE_LAST_OPENING = re.compile(rb".*\n(?=\d)", re.DOTALL)
_HOSTS_KEPT = 16
_BATCH_EVENTS = 200  # each has hundreds of counters, which are far smaller in columns


class AdapterState(SavedState):
    headers: dict[str, Header] = msgspec.field(default_factory=dict)
    """By source."""
    latest: dict[str, Sample] = msgspec.field(default_factory=dict)
    """By host."""


class _Boundary(NamedTuple):
    """The first or last sample of a host's stretch in a file, packed: there may be thousands."""

    time: int
    packed: bytes
    source: str = ""
    line: int = 0

    @property
    def sample(self) -> Sample:
        return msgspec.msgpack.decode(self.packed, type=Sample)


class TaccStats(Adapter):
    name = "tacc-stats"
    formats = ("tacc-stats",)

    def __init__(self, options: Options, remarks: Remarks, saved: Any = None) -> None:
        super().__init__(options, remarks)
        self._state = AdapterState.restore(saved)
        self._firsts: dict[str, list[_Boundary]] = defaultdict(list)
        self._lasts: dict[str, list[_Boundary]] = defaultdict(list)

    @classmethod
    def detect(cls, head: bytes) -> str | None:
        head = head.removeprefix(BOM)
        return "tacc-stats" if _PROPERTY.search(head) and _SCHEMA.search(head) else None

    def whole_records(self, format: str, data: bytes) -> int:
        """Nothing closes a record but the next one's opening."""
        return match.end() if (match := _UP_TO_THE_LAST_OPENING.match(data)) else 0

    def read(self, piece: Piece) -> Iterator[Item]:
        header = self._state.headers.pop(piece.source, None)
        reader = SampleReader(header if header and piece.first_line > 1 else Header(), self.remarks)
        yield from _in_batches(piece.source, self._events_within(piece, reader))
        self._state.headers[piece.source] = reader.header
        keep_latest(self._state.headers, _HOSTS_KEPT)

    def flush(self) -> Iterator[Item]:
        latest = self._state.latest
        for host in list(self._firsts):
            lasts = self._lasts.pop(host)
            if saved := latest.pop(host, None):
                lasts.append(_Boundary(saved.time, msgspec.msgpack.encode(saved)))
            lasts.sort()
            for first in self._firsts.pop(host):
                earlier = bisect_left(lasts, first.time, key=lambda boundary: boundary.time)
                before = lasts[earlier - 1].sample if earlier else None
                events = self._events(before, first.sample, set())
                yield from _in_batches(first.source, ((first.line, event) for event in events))
            latest[host] = lasts[-1].sample
            keep_latest(latest, _HOSTS_KEPT)

    def save(self) -> Any:
        return self._state.save()

    def _events_within(
        self, piece: Piece, reader: SampleReader
    ) -> Iterator[tuple[int, Event | Reject]]:
        """Each stretch's first sample waits for `flush`, when the one before it may be known."""
        latest: dict[str, Sample] = {}
        counted: set[str] = set()
        for line, sample in reader.read(numbered_lines(piece, comments=True)):
            if isinstance(sample, Reject):
                yield line, sample
                continue
            self.remarks.understood.add(piece.source)
            if (before := latest.get(sample.host)) and before.time <= sample.time:
                yield from ((line, event) for event in self._events(before, sample, counted))
            else:
                packed = msgspec.msgpack.encode(sample)
                self._firsts[sample.host].append(_Boundary(sample.time, packed, piece.source, line))
                self._end_stretches([before] if before else [])
            latest[sample.host] = sample
        self._end_stretches(latest.values())

    def _end_stretches(self, samples: Iterable[Sample]) -> None:
        for sample in samples:
            self._lasts[sample.host].append(_Boundary(sample.time, msgspec.msgpack.encode(sample)))

    def _events(self, before: Sample | None, sample: Sample, counted: set[str]) -> Iterator[Event]:
        """`counted` has the jobs that were given every counter, and so need no more zeros."""
        used = None
        for job in sample.jobs:
            # A mark can share its second with a periodic sample.
            mark = "-begin" * (job in sample.begins) + "-end" * (job in sample.ends)
            event = {
                "time": sample.time,
                "cluster": self.cluster,
                "job_id": job,
                "event": "usage",
                "event_id": SAMPLE_ID + mark,
                "node": sample.host,
                "memory_used_bytes": memory_used(sample),
            }
            if before and ran_between(job, before, sample):
                used = used or increments(before, sample)
                event |= used
                if job in counted:
                    event["counters"] = {name: n for name, n in used["counters"].items() if n}
                counted.add(job)
            yield event


def _in_batches(source: str, found: Iterator[tuple[int, Event | Reject]]) -> Iterator[Item]:
    while some := list(islice(found, _BATCH_EVENTS)):
        yield from (Translated(source, at, one) for at, one in some if isinstance(one, Reject))
        if good := [(line, event) for line, event in some if isinstance(event, dict)]:
            events = pa.array([event for _, event in good], pa.struct(EVENT))
            lines = np.array([line for line, _ in good], np.int64)
            yield Columns(source, lines, pa.RecordBatch.from_struct_array(events))
