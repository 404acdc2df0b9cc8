"""What a host used between two samples."""

from itertools import islice

from stream_svc.adapters.tacc_stats.flops import flop_weights
from stream_svc.adapters.tacc_stats.samples import Sample
from stream_svc.adapters.tacc_stats.schema import schema_of
from stream_svc.codecs.lenient import Event
from stream_svc.model.event import MAX_MAP_ENTRIES, MICROS_PER_SECOND

_TOO_WIDE_TO_GO_HALF_ROUND = 48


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
            weights = flop_weights(kind, schema, device, new)
            is_alike = not weights or weights == flop_weights(kind, schema, device, old)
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
