"""What `ingest` and `forward` say at the end, on stderr, and whether they then fail."""

import click

from stream_svc.adapters.translator import ReadReport
from stream_svc.codecs.times import ASSUMED_UTC
from stream_svc.errors import ServiceError
from stream_svc.ingest.importer import Imported
from stream_svc.model.tables import TABLES
from stream_svc.settings.base import FileSettings
from stream_svc.settings.engine import IngestSettings

_SHOWN_REMARKS = 10


def report_import(read: ReadReport, imported: Imported, settings: IngestSettings) -> None:
    results = ("accepted", "late", "duplicate", "rejected")
    counts = ", ".join(f"{imported.records[result]:,} {result}" for result in results)
    say(f"Read {plural(read.events + read.rejects + read.auxiliary, 'record')}: {counts}.")
    added = ", ".join(f"{table} {n:,}" for table in TABLES if (n := imported.rows[table]))
    say(f"Rows added to {settings.lake}: {added or 'none'}.")
    if known := read.rejects - imported.records["rejected"]:
        say(f"The lake already held {plural(known, 'bad record')}, counted here as duplicate.")
    conclude(read, read.rejects, settings)


def conclude(read: ReadReport, rejects: int, settings: FileSettings) -> None:
    for what, count in read.remarks.passed_over.most_common(_SHOWN_REMARKS):
        say(f"Passed over {what} ({plural(count, 'time')}).")
    for warning, count in read.remarks.warnings.most_common(_SHOWN_REMARKS):
        say(f"Warning: {warning} ({plural(count, 'time')}).")
    if read.remarks.assumed_utc:
        say(f"Warning: {ASSUMED_UTC}.")
    if rejects:
        say(f"Warning: {plural(rejects, 'record')} rejected; see the rejects table:")
        for example in read.examples:
            say(f"  {example}")
        if rejects > len(read.examples):
            say("  ...")
    if read.unusable_files:
        raise ServiceError(f"no usable record in {', '.join(read.unusable_files)}")
    if rejects and settings.strict:
        raise ServiceError(f"{plural(rejects, 'record')} rejected, and --strict is set")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def say(text: str) -> None:
    """A reason can quote a user's text, which must not drive the terminal."""
    click.echo("".join(c if c.isprintable() else ascii(c)[1:-1] for c in text), err=True)
