"""What `ingest` and `forward` say at the end, on stderr, and whether they then fail."""

from typing import TYPE_CHECKING

from stream_svc.adapters.translator import ReadReport
from stream_svc.cli.process import say
from stream_svc.codecs.times import ASSUMED_UTC
from stream_svc.errors import ServiceError
from stream_svc.query.formatting import plural
from stream_svc.settings.base import FileSettings
from stream_svc.settings.commands import ForwardSettings, IngestSettings

if TYPE_CHECKING:  # neither command loads the other
    from stream_svc.forward.command import Forwarded
    from stream_svc.ingest.importer import Imported

_SHOWN_REMARKS = 10


def report_import(
    read: ReadReport, imported: "Imported", settings: IngestSettings, *, dry_run: bool
) -> None:
    from stream_svc.cli.correction_summary import by_table, figure_lines, overlap_warning

    results = ("accepted", "late", "duplicate", "rejected")
    counts = ", ".join(f"{imported.records[result]:,} {result}" for result in results)
    say(f"Read {plural(read.records, 'record')}: {counts}.")
    would, jobs = "that would be " * dry_run, imported.corrected
    say(f"Rows {would}added to {settings.lake}: {by_table(imported.rows) or 'none'}.")
    if removed := by_table({table: -count for table, count in imported.rows.items()}):
        say(f"Rows {would}removed: {removed}.")
    if jobs.revised or (dry_run and jobs.changed):
        say(f"Jobs already in the lake {would}corrected: {jobs.revised:,}.", *figure_lines(jobs))
    say("This was a dry run: nothing was changed." if dry_run else f"This is import {imported.id}.")
    say(*(overlap_warning(one.id, [f.path for f in one.files]) for one in imported.overlapping))
    if known := read.rejects - imported.records["rejected"]:
        say(f"The lake already held {plural(known, 'bad record')}, counted here as duplicate.")
    if expired := imported.records["expired"]:
        say(
            f"Warning: refused {plural(expired, 'event')} of jobs that reach behind what "
            "`stream-svc expire` has kept of events. The lake can no longer tell if it had them."
        )
    _conclude(read, read.rejects, settings)
    if expired and settings.strict:
        raise ServiceError(f"{plural(expired, 'event')} refused, and --strict is set")


def _conclude(read: ReadReport, rejects: int, settings: FileSettings) -> None:
    if (skipped := read.remarks.skipped) or read.remarks.extra:
        events = plural(read.events, "event")
        of_a_mapping = f"The mapping made {events}, and skipped {plural(skipped, 'record')}."
        say(of_a_mapping if settings.mapping else f"With snapshots expanded, there were {events}.")
    if skipped and not read.events + read.auxiliary:
        say("Warning: it made no event at all. `stream-svc preview` shows what it is given.")
    for what, count in read.remarks.passed_over.most_common(_SHOWN_REMARKS):
        say(f"Passed over {what} ({plural(count, 'time')}).")
    for warning, count in read.remarks.warnings.most_common(_SHOWN_REMARKS):
        say(f"Warning: {warning} ({plural(count, 'time')}).")
    if read.remarks.assumed_utc:
        say(f"Warning: {ASSUMED_UTC}.")
    if rejects:
        say(f"Warning: {plural(rejects, 'record')} rejected; see the rejects table:")
        say(*(f"  {example}" for example in read.examples))
        if rejects > len(read.examples):
            say("  ...")
    if read.unusable_files:
        say("For records of your own shape, `stream-svc preview FILE` helps to write a --mapping.")
        raise ServiceError(f"no usable record in {', '.join(read.unusable_files)}")
    if rejects and settings.strict:
        raise ServiceError(f"{plural(rejects, 'record')} rejected, and --strict is set")


def report_forwarding(forwarded: "Forwarded", settings: ForwardSettings) -> None:
    read, records = forwarded.read, forwarded.records
    noun = "record" if read.auxiliary else "event"
    say(f"Sent {plural(records['sent'], noun)} to {settings.topic}.")
    if earlier := records["already_sent"]:
        say(f"Left out {plural(earlier, 'record')} that an earlier call had sent.")
    if skipped := records["skipped"]:
        say(f"Skipped {plural(skipped, 'event')} of jobs that ended before {settings.since}.")
    if unknown := forwarded.jobs_of_unknown_set:
        say(
            f"Warning: {plural(unknown, 'job')} began before these files, with no job_set here. "
            "Keyed by job_id, they may miss their earlier events: give job_set on every event."
        )
    if forwarded.too_large:
        read.examples.append(f"{plural(forwarded.too_large, 'event')} too large for the broker")
    _conclude(read, read.rejects + forwarded.too_large, settings)
    if forwarded.problems:
        raise ServiceError("; ".join(forwarded.problems))
    has_usable = read.events + read.auxiliary > forwarded.too_large or read.remarks.understood
    if read.rejects + forwarded.too_large and not (has_usable or forwarded.was_stopped):
        raise ServiceError("no usable record: every one was rejected")
