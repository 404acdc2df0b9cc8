"""What `ingest` and `forward` say at the end, on stderr, and whether they then fail."""

import click

from stream_svc.errors import ServiceError
from stream_svc.files.events import ReadReport
from stream_svc.forwarders.files import FileForwarder
from stream_svc.model.tables import TABLES
from stream_svc.pipeline.context import ASSUMED_UTC
from stream_svc.pipeline.ingest import Imported
from stream_svc.settings.commands import FileSettings, ForwardSettings, IngestSettings


def report_import(read: ReadReport, imported: Imported, settings: IngestSettings) -> None:
    results = ("accepted", "late", "duplicate", "rejected")
    counts = ", ".join(f"{imported.records[result]:,} {result}" for result in results)
    _say(f"Read {_plural(read.events + read.rejects, 'record')}: {counts}.")
    added = ", ".join(f"{table} {n:,}" for table in TABLES if (n := imported.rows[table]))
    _say(f"Rows added to {settings.lake}: {added or 'none'}.")
    if known := read.rejects - imported.records["rejected"]:
        _say(f"The lake already held {_plural(known, 'bad record')}, counted here as duplicate.")
    _conclude(read, read.rejects, settings)


def report_forwarding(
    read: ReadReport, forwarder: FileForwarder, settings: ForwardSettings
) -> None:
    _say(f"Sent {_plural(forwarder.sent, 'event')} to {settings.topic}.")
    if skipped := read.events - forwarder.sent - forwarder.too_large:
        _say(f"Skipped {_plural(skipped, 'event')} of jobs that ended before {settings.since}.")
    if unknown := forwarder.jobs_of_unknown_set:
        _say(
            f"Warning: {_plural(unknown, 'job')} began before these files, with no job_set here. "
            "Keyed by job_id, they may miss their earlier events: give job_set on every event."
        )
    if forwarder.too_large:
        read.examples.append(f"{_plural(forwarder.too_large, 'event')} too large for the broker")
    _conclude(read, read.rejects + forwarder.too_large, settings)


def _conclude(read: ReadReport, rejects: int, settings: FileSettings) -> None:
    if read.assumed_utc:
        _say(f"Warning: {ASSUMED_UTC}.")
    if rejects:
        _say(f"Warning: {_plural(rejects, 'record')} rejected; see the rejects table:")
        for example in read.examples:
            _say(f"  {example}")
        if rejects > len(read.examples):
            _say("  ...")
    if read.unusable_files:
        raise ServiceError(f"no usable record in {', '.join(read.unusable_files)}")
    if rejects and settings.strict:
        raise ServiceError(f"{_plural(rejects, 'record')} rejected, and --strict is set")


def _plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _say(text: str) -> None:
    """A reason can quote a user's text, which must not drive the terminal."""
    click.echo("".join(c if c.isprintable() else ascii(c)[1:-1] for c in text), err=True)
