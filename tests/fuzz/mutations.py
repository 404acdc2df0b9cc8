"""Seeded inputs: sound records and files, made odd in their values, schemas and bytes."""

import gzip
import json

import cramjam

from stream_svc.codecs import wire
from stream_svc.model.event import FIELDS, Reject
from tests.support.events import SCHEMA, as_json, avro_body, container, event, simulated

EVENTS = [*simulated(30), event("usage", labels={"a": "b"}, hosts=["h"], counters={"c": 1.5})]
CODECS = ("null", "deflate", "snappy", "zstandard", "bzip2", "xz")
_OTHERS = [
    {"kind": "job_set", "time": 1e9, "job_set": "s", "deadline_at": 2e9, "replicas_max": 3},
    {"kind": "pool", "time": 1e9, "slots": [{}]},
]
_ODD_JSON = (
    *("null", "true", "[]", "{}", "[[]]", "[null]", '{"":{}}', '{"a":[1e400]}', '{"\\ud800":1}'),
    *("0", "-0.0", "-1", "1.5", "1e400", "1e-400", "1e999999999", "1e-999999999", "NaN"),
    *("-Infinity", str(2**31), str(2**63), str(-(2**63) - 1), "9" * 400, "9" * 5000, "1E+18"),
    *('""', '" "', '"\\u0000"', '"\\ud800"', '"sNaN"', '"1_0"', '"٣"', '"1e9999999999999999999"'),
    *('"0001-01-01T00:00+23:59"', '"9999-12-31T23:59:59-23:59"', '"2026-W01-1"', '"T"', '"ß-ß-ß"'),
    *('"job_set"', '"pool"', '"RUNNING "', '"' + "x" * 70_000 + '"', "[" * 40 + "]" * 40),
)
_ODD_BYTES = (
    *(bytes([byte]) for byte in b'{}[]",:\\\n\r \x00\x01\x02\x7f\x80\xff'),
    *(b"\xef\xbb\xbf", b"\xed\xa0\x80", b"},{", b"\xfe\xff\xff\xff\x0f", b"\xff\xff\xff\xff\x0f"),
    *(b"\xfe" + b"\xff" * 8 + b"\x01", b"\xff" * 9 + b"\x01", b"\x80" * 12),
)
_PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
_LOGICAL = ("date", "time-millis", "time-micros", "timestamp-millis", "timestamp-micros", "uuid")
_LOGICAL += ("local-timestamp-micros", "decimal")
_NAMES = (*FIELDS, "kind", "slots", "replicas_min", "deadline_at", " Time", "x", "")


def mangled(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 5))):
        at, size = rng.randrange(len(data) + 1), rng.choice((0, 1, 1, 4, 40))
        other = rng.randrange(len(data) + 1)
        odd = rng.choice(_ODD_BYTES)
        choices = (b"", rng.randbytes(size), odd, odd, odd * 50, data[other : other + 60])
        data[at : at + size] = rng.choice(choices)
    return bytes(data[: rng.randrange(len(data) + 1)] if rng.random() < 0.1 else data)


def odd_json(rng):
    fields = {name: json.dumps(value) for name, value in rng.choice(EVENTS + _OTHERS * 3).items()}
    for _ in range(rng.randint(1, 2)):
        odd = rng.choice(_ODD_JSON)
        fields[rng.choice(_NAMES)] = rng.choice((odd, odd, f"[{odd}]", f'{{"k":{odd}}}'))
    return ("{" + ",".join(f'"{name}":{value}' for name, value in fields.items()) + "}").encode()


def odd_type(rng, depth=0):
    name, primitive = f"N{rng.randrange(30)}", rng.choice(_PRIMITIVES)
    kinds = [
        primitive,
        {"type": primitive, "doc": ""},
        {"type": primitive, "logicalType": rng.choice(_LOGICAL), "precision": 5, "scale": 2},
        {"type": "fixed", "name": name, "size": rng.choice((0, 1, 16, -1, 2**40))},
        {"type": "enum", "name": name, "symbols": ["running", "b"][: rng.randrange(3)]},
        rng.choice((name, "JobEvent", None, 1, {}, [])),
    ]
    if depth < 3:
        inner = odd_type(rng, depth + 1)
        kinds += [["null", inner], {"type": "array", "items": inner}]
        kinds += [{"type": "map", "values": inner}, {"type": inner}]
        kinds += [{"type": "record", "name": name, "fields": [{"name": "f", "type": inner}]}]
    return rng.choice(kinds)


def odd_schema(rng):
    """The required fields, which a sound start of a record fills, and then some others."""
    ours = rng.sample(SCHEMA["fields"], rng.randrange(3))
    odd = [{"name": rng.choice(_NAMES), "type": odd_type(rng)} for _ in range(rng.randrange(3))]
    return SCHEMA | {"fields": [*SCHEMA["fields"][:4], *ours, *odd]}


def odd_body(rng):
    start = avro_body(event("running"), SCHEMA | {"fields": SCHEMA["fields"][:4]})
    parts = (b"\0", b"\0", b"\2", b"\2a", b"\4", rng.randbytes(4), rng.choice(_ODD_BYTES))
    return start + b"".join(rng.choices(parts, k=rng.randrange(6)))


def kafka_batch(rng):
    """Records, and the writer schemas by header."""
    ours, odd = b"\0\0\0\0\1", rng.choice((b"\0\0\0\0\2", b"\xc3\x01" + bytes(8)))
    makers = [
        lambda: odd_json(rng),
        lambda: odd + odd_body(rng),
        lambda: mangled(rng, as_json(rng.choice(EVENTS))),
        lambda: mangled(rng, wire.encode_event(rng.choice(EVENTS))),
        lambda: ours + mangled(rng, avro_body(rng.choice(EVENTS))),
        lambda: mangled(rng, wire.encode_refused(Reject("why", b"payload"))),
        lambda: rng.choice((None, b"", rng.randbytes(rng.randrange(30)))),
    ]
    makers = rng.sample(makers, rng.choice((1, 1, 2, 7)))
    records = [rng.choice(makers)() for _ in range(rng.choice((1, 20, 60)))]
    return records, {ours: SCHEMA, odd: odd_schema(rng)}


def container_of(schema, blocks, codec="null", sync=b"0123456789abcdef"):
    """From (count, bytes) pairs, which need not be sound."""
    metadata = {"avro.schema": as_json(schema), "avro.codec": codec.encode()}
    header = b"Obj\1" + avro_body(metadata, {"type": "map", "values": "bytes"}) + sync
    framed = (avro_body(count, "long") + avro_body(data, "bytes") + sync for count, data in blocks)
    return header + b"".join(framed)


def file_content(rng):
    events = rng.sample(EVENTS, 8)
    lines = [odd_json(rng) if rng.random() < 0.2 else as_json(one) for one in events]
    sync = rng.randbytes(16)
    content = rng.choice(
        (
            lambda: b"\n".join(lines),
            lambda: b"[" + b", ".join(lines) + b"]",
            lambda: json.dumps(events, indent=rng.choice((0, 2))).encode(),
            lambda: b"\r\n".join(lines).decode().encode("utf-16"),
            lambda: container(events, codec=rng.choice(CODECS), sync_interval=99, sync_marker=sync),
            lambda: container_of(odd_schema(rng), [(rng.randrange(3), odd_body(rng))] * 3),
        )
    )()
    if rng.random() < 0.7:
        content = mangled(rng, content)
    if rng.random() < 0.4:
        content = rng.choice((gzip.compress(content, mtime=0), cramjam.zstd.compress(content)))
        content = mangled(rng, content) if rng.random() < 0.6 else content
    return bytes(content)
