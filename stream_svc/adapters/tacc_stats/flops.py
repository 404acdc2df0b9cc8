"""Which of a core's counters count floating-point operations."""

import re

from stream_svc.adapters.tacc_stats.schema import Schema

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


def flop_weights(kind: str, schema: Schema, device: str, values: list[int]) -> dict[int, int]:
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
