"""Works out what a host used between two samples."""

import re
from itertools import islice

from stream_svc.adapters.tacc_stats.samples import Sample
from stream_svc.adapters.tacc_stats.schema import Schema, schema_of
from stream_svc.codecs.lenient import Event
from stream_svc.model.event import MAX_MAP_ENTRIES, MICROS_PER_SECOND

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


def memory_used(sample: Sample) -> int | None:
    sockets = sample.values.get("mem")
    if not sockets or "MemUsed" not in (schema := schema_of("mem", sample.schemas["mem"])).keys:
        return None
    at = schema.keys["MemUsed"]
    used = int(sum(values[at] for values in sockets.values()) * schema.scales[at])
    return used if used < 2**63 else None


def ran_between(job: str, before: Sample, sample: Sample) -> bool:
    return job in before.jobs and job not in before.ends and job not in sample.begins


def increments(before: Sample, sample: Sample) -> Event:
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
