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
from stream_svc.adapters.tacc_stats.job_matching import ALONE, SAMPLE_ID
from stream_svc.adapters.tacc_stats.samples import Header, Sample, SampleReader, Schema, schema_of
from stream_svc.codecs.lenient import Event
from stream_svc.model.event import MAX_MAP_ENTRIES, MICROS_PER_SECOND, Reject
from stream_svc.model.tables import EVENT

_PROPERTY = re.compile(rb"^[ \t]*\$(?:tacc_stats|hpcperfstats|hostname)[ \t]+\S", re.MULTILINE)
_SCHEMA = re.compile(rb"^[ \t]*!\w+[ \t]+\w", re.MULTILINE)
_UP_TO_THE_LAST_OPENING = re.compile(rb".*\n(?=\d)", re.DOTALL)
_HOSTS_KEPT = 16
_BATCH_EVENTS = 200  # each has hundreds of counters, which are far smaller in columns
_TOO_WIDE_TO_GO_HALF_ROUND = 48
_INTEL_CORES = re.compile(r"intel_(nhm|wtm|snb|ivb|hsw|bdw|skx|[48]?pmc3)")
# Operations per count, by the unit mask and event in a control register's low 16 bits.
# Double precision only, as in TACC Stats' own figure.
_INTEL_OPERATIONS = {
    0x2010: 1,  # SSE scalar, on Nehalem and Westmere
    0x8010: 1,  # SSE scalar
    0x1010: 2,  # SSE packed
    0x9010: 1,  # SSE scalar and packed in one counter, so a lower bound
    0x0211: 4,  # AVX
    0x01C7: 1,  # from Broadwell on: scalar, then 128, 256 and 512 bits
    0x04C7: 2,
    0x10C7: 4,
    0x40C7: 8,
}
_AMD_EVENT_BITS, _AMD_FLOPS = 0xF_0000_00FF, 0x03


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
            firsts = self._firsts.pop(host)
            earliest = None if saved else min(first.time for first in firsts)
            for first in firsts:
                earlier = bisect_left(lasts, first.time, key=lambda boundary: boundary.time)
                before = lasts[earlier - 1].sample if earlier else None
                is_alone = first.time == earliest
                events = self._events(before, first.sample, set(), is_alone=is_alone)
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

    def _events(
        self, before: Sample | None, sample: Sample, counted: set[str], *, is_alone: bool = False
    ) -> Iterator[Event]:
        """`counted` has the jobs that were given every counter, and so need no more zeros."""
        used = None
        for job in sample.jobs:
            # A mark can share its second with a periodic sample.
            mark = "-begin" * (job in sample.begins) + "-end" * (job in sample.ends)
            # So that it is no duplicate of the same sample with its counters, in another import.
            mark += ALONE * (is_alone and job not in sample.begins)
            event = {
                "time": sample.time,
                "cluster": self.cluster,
                "job_id": job,
                "event": "usage",
                "event_id": SAMPLE_ID + mark,
                "node": sample.host,
                "memory_used_bytes": _memory_used(sample),
            }
            if before and _ran_between(job, before, sample):
                used = used or _increments(before, sample)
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


def _memory_used(sample: Sample) -> int | None:
    sockets = sample.values.get("mem")
    if not sockets or "MemUsed" not in (schema := schema_of("mem", sample.schemas["mem"])).keys:
        return None
    at = schema.keys["MemUsed"]
    used = int(sum(values[at] for values in sockets.values()) * schema.scales[at])
    return used if used < 2**63 else None


def _ran_between(job: str, before: Sample, sample: Sample) -> bool:
    return job in before.jobs and job not in before.ends and job not in sample.begins


def _increments(before: Sample, sample: Sample) -> Event:
    """`interval_seconds`, `gflops` and `counters`. Each device is differenced by itself."""
    counters: dict[str, float] = {}
    flops: list[int | None] = []
    for kind, devices in sample.values.items():
        if before.schemas.get(kind) != sample.schemas[kind]:
            continue
        schema, earlier = schema_of(kind, sample.schemas[kind]), before.values.get(kind, {})
        totals = dict.fromkeys(schema.counters, 0)
        for device in devices.keys() & earlier.keys():
            new, old, rises = devices[device], earlier[device], {}
            for counter in schema.counters:
                at = counter.position
                rise = new[at] - old[at]
                # Any job's beginning zeroes the processor's counters.
                if rise >= 0 or (
                    not sample.begins and (rise := _wrapped(rise, counter.width)) >= 0
                ):
                    totals[counter] += rise
                    rises[at] = rise
            weights = _flop_weights(kind, schema, device, new)
            is_alike = not weights or weights == _flop_weights(kind, schema, device, old)
            flops += [
                rises[at] * n if is_alike and at in rises else None for at, n in weights.items()
            ]
        if earlier:
            counters |= {counter.name: total * counter.scale for counter, total in totals.items()}
    seconds = (sample.time - before.time) / MICROS_PER_SECOND
    is_known = flops and None not in flops and seconds
    return {
        "interval_seconds": seconds,
        "gflops": sum(filter(None, flops)) / seconds / 1e9 if is_known else None,
        "counters": {name: float(n) for name, n in islice(counters.items(), MAX_MAP_ENTRIES)},
    }


def _wrapped(fall: int, width: int | None) -> int:
    """The rise that this fall stands for; negative if it is a reset."""
    if width is None:
        return -1
    rise: int = fall + 2**width
    return -1 if width >= _TOO_WIDE_TO_GO_HALF_ROUND and rise > 2 ** (width - 1) else rise


def _flop_weights(kind: str, schema: Schema, device: str, values: list[int]) -> dict[int, int]:
    """The operations per count, by position; empty if this device counts none."""
    keys, is_amd = schema.keys, kind == "amd64_pmc"
    if not is_amd and not _INTEL_CORES.fullmatch(kind):
        return {}
    if is_amd and "CTR4" not in keys:
        is_core = device.isdecimal() and len(device) < 9
        key = "CTR2" if is_core and int(device) % 4 == 3 else "CTR3"
        return {keys[key]: 1} if is_core and key in keys else {}
    weights = {}
    for index in range(8):
        if f"CTL{index}" in keys and f"CTR{index}" in keys:
            control = values[keys[f"CTL{index}"]]
            if is_amd:
                weight = int(control & _AMD_EVENT_BITS == _AMD_FLOPS)
            else:
                weight = _INTEL_OPERATIONS.get(control & 0xFFFF, 0)
            if weight:
                weights[keys[f"CTR{index}"]] = weight
    return weights
