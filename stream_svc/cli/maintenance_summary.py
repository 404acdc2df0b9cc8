"""What `verify` and `compact` print, and whether they then fail."""

from functools import partial

from stream_svc.cli.process import say
from stream_svc.errors import ServiceError
from stream_svc.lake.findings import REMEDIES, FindingKind
from stream_svc.maintenance.compact import Compacted
from stream_svc.maintenance.stream_audit import RESULTS, StreamAudit
from stream_svc.maintenance.verify import VerifyReport
from stream_svc.query.formatting import plural
from stream_svc.settings.maintenance import VerifySettings

_show = partial(say, on_stderr=False)


def report_verification(report: VerifyReport, settings: VerifySettings) -> None:
    of_mappings = [n for n in ("skipped", "extra") if any(a.records(n) for a in report.streams)]
    counts = ["read", *RESULTS, *of_mappings]
    streams = [_line_of(audit, counts) for audit in report.streams]
    _show_table(["stream", "offsets", *counts, "held"], streams)
    tables = [[name, f"{n:,}", f"{report.rows[name]:,}"] for name, n in report.files.items()]
    _show_table(["table", "files", "rows"], sorted(tables))
    for audit in report.streams:
        for start, end in audit.commit.progress.gaps:
            _show(
                f"gap: offsets {start} to {end - 1} of {audit.stream} were deleted unread, "
                "and skipped with --skip-gaps"
            )
    if report.without_checksum:
        files = plural(report.without_checksum, "file")
        _show(f"note: no checksum is on record for {files}, so only their rows were counted")
    for kind in filter(report.counts.get, FindingKind):
        shown = [finding for finding in report.findings if finding.kind == kind]
        for finding in shown:
            _show(f"{kind}: {finding.text}")
        if more := report.counts[kind] - len(shown):
            _show(f"{kind}: and {more:,} more")
        _show(f"  {REMEDIES[kind]}")
    for warning in report.warnings:
        _show(f"warning: {warning}")
    if total := report.counts.total():
        raise ServiceError(f"{plural(total, 'problem')} in {settings.lake}")
    since = f" from {settings.first_date} on" if settings.first_date else ""
    _show(f"OK: every record is accounted for, and every file{since} is whole.")


def report_compaction(compacted: Compacted) -> None:
    for folder in compacted.finished:
        _show(f"Finished an interrupted compaction of {folder}.")
    for table, removed in sorted(compacted.removed.items()):
        _show(f"{table}: {plural(removed, 'file')} merged into {compacted.written[table]:,}.")
    if not compacted.removed:
        _show("Nothing to merge.")
    for folder, cause in compacted.left_alone.items():
        _show(f"Left {folder} alone: {cause}")
    if compacted.left_alone:
        folders = plural(len(compacted.left_alone), "folder")
        raise ServiceError(f"{folders} could not be compacted: run `stream-svc verify`")


def _line_of(audit: StreamAudit, names: list[str]) -> list[str]:
    first, end = audit.commit.progress.first_offset, audit.commit.progress.next_offset
    offsets = "" if not end or end == first else f"{'?' if first is None else first}-{end - 1}"
    counts = (f"{audit.records(name):,}" for name in names)
    buffered = "?" if audit.buffered is None else f"{audit.buffered:,}"
    return [audit.stream, offsets, *counts, buffered]


def _show_table(header: list[str], lines: list[list[str]]) -> None:
    if lines:
        widths = [max(map(len, column)) for column in zip(header, *lines, strict=True)]
        for name, *figures in (header, *lines):
            _show("  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]))
        _show("")
