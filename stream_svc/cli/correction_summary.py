"""What the commands that correct a lake say of what they change."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from stream_svc.corrections.recomputing import Recomputed
from stream_svc.model.tables import TABLES
from stream_svc.query.formatting import amount, plural

if TYPE_CHECKING:  # `ingest` does not load them
    from stream_svc.maintenance.command import Corrected, Undone
    from stream_svc.maintenance.erase import Erased
    from stream_svc.maintenance.expire import Expired

_SHOWN_JOBS = 10
_FIGURES = {
    "jobs": "ended jobs",
    "tasks": "ended tasks",
    "cpu_hours": "CPU hours",
    "gpu_hours": "GPU hours",
}


def by_table(rows: Mapping[str, int]) -> str:
    """Those that are positive."""
    names = (name for name in (*TABLES, "open_jobs") if rows.get(name, 0) > 0)
    return ", ".join(f"{name} {rows[name]:,}" for name in names)


def figure_lines(jobs: Recomputed) -> list[str]:
    """Of the changed jobs alone."""
    lines = []
    for name, words in _FIGURES.items():
        before, after = jobs.before[name], jobs.after[name]
        if before or after:
            shown = [amount(n, 2 if "hours" in name else 0) for n in (before, after)]
            change = round(after - before, 6)
            signed = (
                f"{'-' if change < 0 else '+'}{amount(abs(change), 2 if 'hours' in name else 0)}"
            )
            lines.append(f"  {words}: {shown[0]} before, {shown[1]} after ({signed})")
    if jobs.closed:
        lines.append(f"  jobs and tasks that are no longer open: {jobs.closed:,}")
    return lines


def _warning_lines(jobs: Recomputed) -> list[str]:
    return [f"Warning: {text}" for text in jobs.warnings()]


def repair_lines(corrected: "Corrected", *, dry_run: bool) -> list[str]:
    jobs = corrected.jobs
    checked = f"Checked {plural(jobs.checked, 'job')}"
    rejects = []
    if (counts := corrected.rejects) is not None:
        rejects = [
            f"Read {plural(counts['read'], 'reject')} again, and "
            f"{'would move' if dry_run else 'moved'} in {counts['admitted']:,}."
        ]
    if not jobs.changed:
        return [*rejects, f"{checked}: nothing to repair.", *_warning_lines(jobs)]
    examples = [text for _, text in sorted(jobs.examples, key=lambda one: not one[0])]
    return [
        *rejects,
        f"{checked}, and {'would repair' if dry_run else 'repaired'} {jobs.changed:,}. "
        f"Of those, {jobs.misbilled:,} had wrong hours or a wrong ending.",
        *figure_lines(jobs),
        *(f"  {text}" for text in examples[:_SHOWN_JOBS]),
        *["  ..."] * (jobs.changed > _SHOWN_JOBS),
        *_warning_lines(jobs),
    ]


def undo_lines(import_id: int, undone: "Undone") -> list[str]:
    jobs, rows, _ = undone.corrected
    removed = by_table({name: -count for name, count in rows.items()})
    lines = [
        f"Undoing import {import_id} changes {plural(jobs.changed, 'job')}, and removes these "
        f"rows: {removed or 'none'}.",
        *figure_lines(jobs),
        *_warning_lines(jobs),
    ]
    if undone.has_expired_part:
        lines.append("Warning: some of its events have expired, and their jobs stay in the lake.")
    for one in undone.overlapping:
        lines.append(overlap_warning(one.id, [file.path for file in one.files]))
    return lines


def overlap_warning(import_id: int, paths: list[str]) -> str:
    files = ", ".join(paths[:3]) + ", ..." * (len(paths) > 3)
    return (
        f"Warning: import {import_id} had some of these events too, and they were stored only "
        f"once. To keep them, import its files again afterwards: {files}."
    )


def expiry_lines(expired: "list[Expired]") -> list[str]:
    lines = [
        f"{one.table}: deleting {plural(one.rows, 'row')} on {plural(len(one.dates), 'date')}, "
        f"from {one.dates[0]} to {one.dates[-1]}."
        for one in expired
        if one.dates
    ]
    if retained := sum(one.retained for one in expired):
        lines.append(f"Setting aside {retained:,} of those events, since their jobs may go on.")
    if released := sum(one.released for one in expired):
        lines.append(f"Deleting {plural(released, 'event')} that had been set aside.")
    if unrepaired := sum(one.unrepaired for one in expired):
        lines.append(
            f"Warning: `stream-svc repair` has not checked {unrepaired:,} of these dates, and it "
            "cannot repair a job once its events are gone."
        )
    return lines


def erasure_lines(erased: "Erased") -> list[str]:
    parts = (("Removing", erased.removed), ("Anonymising", erased.anonymised))
    lines = [f"{verb} these rows: {by_table(rows)}." for verb, rows in parts if rows.total()]
    hours = [f"{amount(n)} {_FIGURES[name]}" for name, n in erased.hours.items() if n]
    if hours:
        lines.append(f"The lake will have {' and '.join(hours)} less.")
    if erased.has_closed_bills:
        credit = " The next bill credits the jobs that they charged." * bool(hours)
        lines.append(f"Closed bills stay as they are, with any names in them.{credit}")
    return lines


def erasure_result(erased: "Erased") -> str:
    if not (rows := erased.removed.total() + erased.anonymised.total()):
        return "Nothing to erase: no job or reject matches. Names must match in case too."
    return f"Rows erased: {rows:,}. Kafka, backups and other copies may still have the names."
