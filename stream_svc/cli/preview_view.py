"""What `preview` prints."""

import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.cli.process import say
from stream_svc.codecs.reject_causes import cause_of
from stream_svc.errors import ServiceError
from stream_svc.preview.command import Preview, Starter
from stream_svc.preview.sampling import Record, Sample
from stream_svc.query.formatting import amount, plural
from stream_svc.query.output import as_json, table_lines
from stream_svc.settings.preview import PreviewSettings

_SHOWN_CAUSES, _SHOWN_CHARACTERS, _EVENTS_OF_A_RECORD = 10, 400, 8
_JOB_COLUMNS = [
    *("job_id", "state", "queue", "owner", "ended_at", "wait_seconds", "run_seconds", "num_runs"),
    *("cpu", "cpu_hours", "gpu_hours"),
]


def report_preview(found: Preview | Starter, settings: PreviewSettings) -> None:
    if isinstance(found, Starter):
        _offer(found)
    else:
        say(*_lines(found, settings.show), on_stderr=False)
    if settings.strict and (rejects := sum(bool(one.reason) for one in found.sample.records)):
        raise ServiceError(f"{plural(rejects, 'record')} rejected, and --strict is set")


def _offer(starter: Starter) -> None:
    """Only the SQL goes to stdout, so that it can be saved."""
    first = next((record for record in starter.sample.records if record.reason), None)
    why = f" ({first.place}: {first.reason})" if first else ""
    say(f"{_read(starter.sample)}. They need a mapping{why}.")
    for name in starter.fitting:
        say(f"A shipped mapping makes events of them: try --mapping {name}")
    say("To write your own, save this as jobs.sql, and preview again with --mapping jobs.sql:", "")
    say(*starter.sql.split("\n"), on_stderr=False)


def _read(sample: Sample) -> str:
    which = "" if sample.is_whole else "the first "
    format = "" if sample.format == "events" else f", as {sample.format}"
    return f"Read {which}{plural(len(sample.records), 'record')} of {sample.source}{format}"


def _lines(found: Preview, count: int) -> Iterator[str]:
    records, jobs = found.sample.records, found.applied.jobs
    rejected = [record for record in records if record.reason]
    yield (
        f"{_read(found.sample)}: {plural(len(found.events), 'event')}, "
        f"{found.skips.total():,} skipped, {len(rejected):,} rejected. Nothing was written."
    )
    yield from ("", "Records")
    for record in _varied(records, found.events, count):
        yield from _record_lines(record, found.events)
    yield from ("", f"Jobs: {len(jobs):,} ended, {found.applied.open_count:,} still open")
    if len(jobs):
        shown = pa.table(jobs.sort_by("ended_at")[:count]).select(_JOB_COLUMNS)
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
        yield from (f"  {line}" for line in table_lines(shown, in_words=True, width=width))
    if len(runs := found.applied.runs):
        cpu, gpu = (pc.sum(runs[name]).as_py() for name in ("cpu_hours", "gpu_hours"))
        hours = [f"{amount(n)} {unit} hours" for n, unit in ((cpu, "CPU"), (gpu, "GPU")) if n]
        yield f"  In all: {', '.join([plural(len(runs), 'ended run'), *hours])}."
    yield from _counted("Skipped", found.skips)
    causes = [cause_of(str(record.reason)) for record in rejected]
    firsts = dict(zip(causes[::-1], rejected[::-1], strict=True))
    examples = {cause: f"{one.reason} (first at {one.place})" for cause, one in firsts.items()}
    yield from _counted("Rejected", Counter(map(examples.__getitem__, causes)))
    yield from [""] * bool(found.warnings)
    yield from (f"Warning: {warning}{'.' * (warning[-1] != '?')}" for warning in found.warnings)


def _varied(records: list[Record], events: pa.RecordBatch, count: int) -> list[Record]:
    """The first of each outcome, and then the first of the others."""
    names, firsts = events["event"].to_pylist(), dict[Any, int]()
    for number, one in enumerate(records):
        firsts.setdefault((bool(one.reason), *(names[row] for row in one.events)), number)
    chosen = list(dict.fromkeys([*firsts.values(), *range(min(count, len(records)))]))
    return [records[number] for number in sorted(chosen[:count])]


def _record_lines(record: Record, events: pa.RecordBatch) -> Iterator[str]:
    text = " ".join((record.value or b"").decode(errors="replace").split())
    cut = text[:_SHOWN_CHARACTERS] + "..." * (len(text) > _SHOWN_CHARACTERS)
    yield f"  {record.place}{': ' * bool(cut)}{cut}"
    rows = record.events[:_EVENTS_OF_A_RECORD]
    for event in events[rows.start : rows.stop].to_pylist(maps_as_pydicts="lossy"):
        given = {name: value for name, value in event.items() if value not in (None, [], {})}
        yield f"    → {as_json(given)}"
    if more := len(record.events) - len(rows):
        yield f"    → and {more:,} more"
    if record.reason:
        yield f"    → rejected: {record.reason}"
    elif not record.events:
        yield f"    → {'skipped' if record.is_skipped else 'a declaration or a pool snapshot'}"


def _counted(title: str, causes: Counter[str]) -> Iterator[str]:
    if causes:
        yield from ("", title)
        width = len(f"{causes.total():,}")
        yield from (f"  {n:{width},}  {cause}" for cause, n in causes.most_common(_SHOWN_CAUSES))
        if others := sum(n for _, n in causes.most_common()[_SHOWN_CAUSES:]):
            yield f"  {others:{width},}  for other causes"
