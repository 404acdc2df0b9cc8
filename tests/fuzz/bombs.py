"""Small inputs that would take gigabytes or hours to read naively.

Each has one sound event before the bomb and one after it, and both must come out.
"""

import bz2
import functools
import gzip
import lzma
import zlib

import cramjam

from tests.fuzz.mutations import container_of
from tests.support.events import SCHEMA, as_json, avro_body, event

MIB = 2**20
GOOD = event("running", job_id="good")
LINE = as_json(GOOD)
_REQUIRED = SCHEMA | {"fields": SCHEMA["fields"][:4]}
_START = avro_body(event("running"), _REQUIRED)


def _zstd(data):
    return bytes(cramjam.zstd.compress(data, level=1))


def _expanding(before, repeated, mebibytes, after, compress=_zstd):
    """Both formats allow one compressed part after another."""
    middle = compress(repeated * (MIB // len(repeated)))
    return compress(before) + middle * mebibytes + compress(after)


def _line(start, repeated, mebibytes, end=b"", compress=_zstd):
    return _expanding(LINE + b"\n" + start, repeated, mebibytes, end + b"\n" + LINE, compress)


def _block(codec):
    """A gibibyte of zeros, or a claim to be that."""

    def deflate(data, ending=zlib.Z_FINISH):
        compressor = zlib.compressobj(wbits=-15)
        return compressor.compress(data) + compressor.flush(ending)

    def snappy(data):
        return bytes(cramjam.snappy.compress_raw(data)) + zlib.crc32(data).to_bytes(4)

    compress = {"deflate": deflate, "snappy": snappy, "zstandard": _zstd}
    compress = (compress | {"bzip2": bz2.compress, "xz": lzma.compress})[codec]
    if codec == "deflate":
        bomb = deflate(bytes(MIB), zlib.Z_FULL_FLUSH) * 1024 + deflate(b"")
    else:
        bomb = b"\x80\x80\x80\x80\x04" * 2 if codec == "snappy" else compress(bytes(MIB)) * 1024
    good = (1, compress(avro_body(GOOD)))
    return container_of(SCHEMA, [good, (1, bomb), good], codec)


def _endless_block():
    sync, file = b"0123456789abcdef", container_of(SCHEMA, [(1, avro_body(GOOD))])
    good_block = file.partition(sync)[2]
    return _expanding(file + b"\2" + avro_body(2**40, "long"), b"\0", 1024, sync + good_block)


def _many_hosts():
    """In a block that is within its limit."""
    schema = SCHEMA | {"fields": [*_REQUIRED["fields"], {"name": "x", "type": _array("string")}]}
    good = (1, _zstd(avro_body(GOOD | {"x": []}, schema)))
    bomb = _expanding(_START + avro_body(2**40, "long"), b"\0", 100, b"")
    return container_of(schema, [good, (1, bomb), good], "zstandard")


FILES = {
    "a gzip line": lambda: _line(b"", b"x", 1024, compress=gzip.compress),
    "a zstd string": lambda: _line(b'{"name": "', b"x", 1024, b'"}'),
    "a string in an array": lambda: _expanding(
        b'[%s,{"name":"' % LINE, b"x", 1024, b'"},%s]' % LINE
    ),
    "a record of many lines": lambda: _line(b"{\n", b' "' + b"x" * 2**18 + b'",\n', 1024, b"}"),
    "spaces in a bad record": lambda: _line(b"[{x", b" ", 1, b"x}]"),
    "bad records on one line": lambda: b"[%s,%s%s\n%s]" % (LINE, b"{x}" * 5000, b"x" * MIB, LINE),
    "arrays on one line": lambda: b"%s%s\n%s%s" % (b"[]" * 20_000, b"x" * MIB, LINE, LINE),
    "an indented line": lambda: b" [%s,%s%s%s]" % (LINE, b"{}," * 9999, b" " * 8 * MIB, LINE),
    "an endless Avro block": _endless_block,
    "an endless Avro array": _many_hosts,
    **{
        f"an Avro block in {codec}": functools.partial(_block, codec)
        for codec in ("deflate", "snappy", "zstandard", "bzip2", "xz")
    },
}


def _array(items):
    return {"type": "array", "items": items}


def _record(name, *types):
    fields = [{"name": f"f{number}", "type": kind} for number, kind in enumerate(types)]
    return {"type": "record", "name": name, "fields": fields}


def _under(types, body):
    """A record whose writer schema has further fields of these types."""
    schema = SCHEMA | {"fields": _REQUIRED["fields"] + _record("", *types)["fields"]}
    return [LINE, b"\0\0\0\0\1" + _START + body, LINE], {b"\0\0\0\0\1": schema}


def _json(name, value):
    return [LINE, LINE[:-1] + b', "%s": %s}' % (name, value), LINE], {}


_ENDLESS = avro_body(2**60, "long")
_CHAIN = [["null", _record(f"R{n}", f"R{n - 1}" if n else "int")] for n in range(50_000)]
_DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 9}
BATCHES = {
    "endless nulls": lambda: _under([_array({"type": "null", "doc": ""})], _ENDLESS),
    "small records": lambda: _under([_array(_record("R", "int"))], _ENDLESS + bytes(7 * MIB)),
    "records of nulls": lambda: _under(
        [_array(_record("R", "int", *["null"] * 2000))], _ENDLESS + bytes(50_000)
    ),
    "a chain of types": lambda: _under([*_CHAIN, "R49999"], bytes(50_001)),
    "a long decimal": lambda: _under([_DECIMAL], avro_body(b"\x11" * 4 * MIB, "bytes")),
    "deep JSON": lambda: _json(b"labels", b"[" * 4 * MIB),
    "a long integer": lambda: _json(b"memory_bytes", b"1" * 4 * MIB),
    "a long fraction": lambda: _json(b"num_nodes", b'"1.%s"' % (b"1" * 4 * MIB)),
    "a long time": lambda: _json(b"eligible_at", b'"%s"' % (b"1" * 4 * MIB)),
}
SLOW = {
    *("a gzip line", "a string in an array", "a record of many lines", "an endless Avro array"),
    *("an Avro block in deflate", "an Avro block in bzip2", "an Avro block in xz", "small records"),
}
"""Seconds each, so only the long run has them."""
