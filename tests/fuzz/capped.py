"""Decodes cases under caps on memory and CPU time: python -m tests.fuzz.capped KIND FIRST END

It prints each case's name first, so that the last line names the one at which it died.
"""

import random
import resource
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np

from stream_svc.codecs import wire
from stream_svc.codecs.decoder import Decoder
from stream_svc.codecs.framing import frame
from stream_svc.errors import ServiceError
from stream_svc.files.reading import read_files, translator_for
from stream_svc.model.tables import reject_rows
from stream_svc.settings.base import FileSettings
from tests.fuzz import bombs, mutations

MEMORY_BYTES, CPU_SECONDS_PER_CASE = 2**30, 30
# A decoder can catch the MemoryError at the cap and call the record bad, so the peak counts too.
PEAK_BYTES = 768 * 2**20


def decode_batch(batch):
    """The job ids of the rows, and the number of rejects."""
    records, schemas = batch
    decoder = Decoder("default", ZoneInfo("Europe/Berlin"))
    for header, schema in schemas.items():
        decoder.add_schema(header, schema)
    decoded = decoder.decode(frame(records))
    decoded.events.validate(full=True)
    positions = [*decoded.positions, *decoded.rejects, *decoded.auxiliary]
    assert sorted(positions) == list(range(len(records)))
    zeros = np.zeros(len(decoded.rejects), np.int64)
    reject_rows(list(decoded.rejects.values()), "topic", 0, zeros, zeros).validate(full=True)
    for other in decoded.auxiliary.values():
        assert wire.encode_auxiliary(other)
    return decoded.events["job_id"].to_pylist(), len(decoded.rejects)


def decode_file(content):
    job_ids, rejects = [], 0
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "input")).write_bytes(content)
        translator = translator_for(FileSettings(format="events"), {})
        try:
            for chunk in read_files([str(path)], translator, 0, lambda _: None):
                chunk.events.validate(full=True)
                chunk.rejects.validate(full=True)
                job_ids += chunk.events["job_id"].to_pylist()
                rejects += len(chunk.rejects)
        except ServiceError as error:  # without its header, none of an Avro file can be read
            assert "Avro" in str(error) or "writer schema" in str(error)
            assert not job_ids
            rejects += 1
    return job_ids, rejects


def cases(kind, first, end):
    """Each one's name, and what decodes it."""
    if kind == "records":
        return [
            (seed, _seeded(decode_batch, mutations.kafka_batch, seed)) for seed in range(first, end)
        ]
    if kind == "files":
        return [
            (seed, _seeded(decode_file, mutations.file_content, seed)) for seed in range(first, end)
        ]
    every = [(name, lambda make=make: decode_batch(make())) for name, make in bombs.BATCHES.items()]
    every += [(name, lambda make=make: decode_file(make())) for name, make in bombs.FILES.items()]
    return [case for case in every if kind == "all-bombs" or case[0] not in bombs.SLOW][first:end]


def _seeded(decode, make, seed):
    return lambda: decode(make(random.Random(seed)))


def main(kind, first, end):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    totals = Counter()
    for name, decode in cases(kind, int(first), int(end)):
        print(kind, name, flush=True)
        # With no handler the signal kills, so it also ends a loop in C.
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_PER_CASE)
        job_ids, rejects = decode()
        if kind.endswith("bombs"):
            assert (job_ids, bool(rejects)) == (["good", "good"], True)
        totals.update(cases=1, rows=len(job_ids), rejects=rejects)
        peak = _peak_bytes()
        assert peak < PEAK_BYTES, f"{peak // 2**20} MiB"
    print(*(f"{name}={count}" for name, count in totals.items()), f"peak_mib={peak // 2**20}")


def _peak_bytes():
    """getrusage would count the peak of the process that started this one."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


if __name__ == "__main__":
    main(*sys.argv[1:])
