"""Takes a scheduler's files through its adapter and the real engine."""

import io
import json
import random
from pathlib import Path

from stream_svc.adapters.chunks import joined
from stream_svc.adapters.kit.base import Options, Piece
from stream_svc.adapters.tacc_stats import match_samples_to_jobs
from stream_svc.adapters.translator import Translator
from stream_svc.errors import ServiceError
from stream_svc.files.progress import Display
from stream_svc.ingest.command import ingest
from stream_svc.settings.commands import IngestSettings
from tests.support.engine import Driver
from tests.support.rows import SOURCE, in_any_order, lake_rows, plain_rows

CAPTURES = Path(__file__).parents[1] / "data" / "captures"
PUBLIC = Path(__file__).parents[3] / "shared" / "data" / "public"
NOW = 1_800_000_000_000_000


def expected(scheduler):
    content = json.loads((CAPTURES / scheduler / "expected.json").read_text())
    return content.get("jobs", content)


class Feed:
    """Each call is a new adapter, restored from what the one before saved."""

    def __init__(self, format=None, **options):
        self.format, self.options = format, Options(**options)
        self.saved, self.events, self.rejects, self.remarks = {}, [], [], None

    def call(self, *files, first_line=1, is_message=False):
        translator = Translator(self.options, self.format, self.saved)
        items = []
        for data in files:
            format = translator.format_of("file", data[:65536])
            stream = io.BufferedReader(io.BytesIO(data))
            piece = Piece(format, "file", stream, NOW, first_line, is_message)
            items += translator.adapter(format).read(piece)
        read = joined(translator.chunks([*items, *translator.flush()], NOW))
        read = match_samples_to_jobs(read, translator.report.remarks)
        self.saved |= translator.save()
        self.events += plain_rows(read.events, SOURCE)
        self.rejects += plain_rows(read.rejects)
        self.remarks = translator.report.remarks
        return self

    def follow(self, data, cuts):
        """As a file that has grown to each of these sizes in turn."""
        adapter, start = Translator(self.options, self.format, {}).adapter(self.format), 0
        for size in [*cuts, len(data)]:
            if whole := adapter.whole_records(self.format, data[start:size]):
                line = data.count(b"\n", 0, start) + 1 if start else 1
                self.call(data[start : start + whole], first_line=line)
                start += whole
        return self.call(data[start:], first_line=data.count(b"\n", 0, start) + 1)

    def table(self, name):
        driver = Driver()
        driver.send(NOW, *self.events)
        return driver.tables[name]

    @property
    def jobs(self):
        rows = self.table("jobs")
        by_id = {row["job_id"]: row for row in rows}
        assert len(by_id) == len(rows), "a job has two rows"
        return by_id

    @property
    def problems(self):
        return [(row["source_offset"], row["reason"]) for row in self.rejects]


def assert_any_cut_gives_the_same(format, data, step):
    whole = Feed(format).call(data)
    pieces = Feed(format).follow(data, range(1, len(data), step))
    assert whole.events and not pieces.rejects
    assert pieces.jobs == whole.jobs
    assert in_any_order(pieces.table("runs")) == in_any_order(whole.table("runs"))


def assert_survives_damage(format, data, words, rounds=60):
    """Seeded. Whatever the bytes, only rows or a ServiceError come out, and the state loads."""
    rng, outcomes = random.Random(4), set()
    for _ in range(rounds):
        damaged = bytearray(data)
        for _ in range(rng.choice([1, 3, 20])):
            at = rng.randrange(len(damaged) + 1)
            junk = rng.choice([b"", rng.randbytes(rng.randint(1, 3)), *words])
            damaged[at : at + rng.choice([0, 1, 1, 4, 30])] = junk
        feed = Feed(format)
        try:
            feed.call(bytes(damaged)).call(b"")
        except ServiceError:
            continue
        outcomes.add((bool(feed.events), bool(feed.rejects)))
    assert (True, True) in outcomes


async def import_files(lake, *paths, **settings):
    """One `ingest` call. Returns its report, and the rows that it added, by table."""
    chosen = IngestSettings(lake=str(lake), **settings)
    report, imported = await ingest(chosen, list(map(str, paths)), Display())
    return report, +imported.rows


def lake_jobs(lake):
    return sorted(lake_rows(lake, "jobs"), key=lambda row: (row["job_id"], row["ended_at"]))
