"""One job on the terminal."""

from collections.abc import Iterator
from datetime import datetime, tzinfo

import click

from stream_svc.query import job_summary as summary
from stream_svc.query.database import Row
from stream_svc.query.formatting import duration, plural
from stream_svc.query.job_history import History
from stream_svc.query.output import grid

_MOST_ROWS = 30
_STRIP_WIDTH, _GAUGE_WIDTH = 60, 20
_COLOURS = {"succeeded": "green", "failed": "red", "lost": "red", "running": "green"}
_MARKS = {
    "queued": ("░", "blue"),
    "held": ("▚", "magenta"),
    "leased": ("▒", "cyan"),
    "starting": ("▒", "cyan"),
    "running": ("█", "green"),
    "suspended": ("▄", "yellow"),
    "unknown": ("?", "red"),
}


def job_lines(one: History, now: datetime, zone: tzinfo, *, everything: bool) -> Iterator[str]:
    yield from _heading(one.job)
    sections = {
        "Where the time went": _strip(summary.stays(one, now)),
        f"Timeline ({zone})": _timeline(one, zone, everything),
        "Runs": _table(summary.runs(one, zone), everything),
        "Tasks": _tasks(one, zone, everything),
        "Used of what was requested": map(_gauge, summary.gauges(one)),
    }
    for title, section in sections.items():
        if lines := list(section):
            yield ""
            yield click.style(title, bold=True)
            yield from (f"  {line}" for line in lines)


def _heading(job: Row) -> Iterator[str]:
    state = job["state"] or "no event of its own"
    coloured = click.style(state, bold=True, fg=_COLOURS.get(state, "yellow"))
    yield click.style(f"{summary.title(job)}: ", bold=True) + summary.and_why(coloured, job)
    facts = summary.facts(job)
    width = max(map(len, facts), default=0)
    for name, text in facts.items():
        yield f"  {click.style(name.ljust(width), dim=True)}  {text}"


def _strip(stays: list[tuple[str, float]]) -> Iterator[str]:
    if not stays:
        return
    whole, passed, strip = sum(seconds for _, seconds in stays), 0.0, ""
    for state, seconds in stays:
        begin, end = (round(_STRIP_WIDTH * t / whole) for t in (passed, passed + seconds))
        strip += _mark(state, end - begin)
        passed += seconds
    yield f"{strip}  {duration(whole)}"
    for state, seconds in summary.seconds_by_state(stays).items():
        yield f"{_mark(state, 1)} {state:<9} {duration(seconds):>8} {seconds / whole:>5.0%}"


def _mark(state: str, width: int) -> str:
    return click.style(_MARKS[state][0] * width, fg=_MARKS[state][1]) if width else ""


def _timeline(one: History, zone: tzinfo, everything: bool) -> Iterator[str]:
    yield from _table(summary.timeline(one, zone, with_samples=everything), everything)
    if not everything and (samples := sum(event["event"] == "usage" for event in one.events)):
        yield f"and {plural(samples, 'usage sample')}"


def _tasks(one: History, zone: tzinfo, everything: bool) -> Iterator[str]:
    if one.tasks:
        yield summary.task_counts(one)
        is_cut = len(one.tasks) > _MOST_ROWS and not everything
        yield from _table(summary.tasks(one, zone, successes_last=is_cut), everything)


def _gauge(gauge: summary.Gauge) -> str:
    name, share, words = gauge
    if share is None:
        return f"{name:<7} {words}"
    full = round(min(share, 1) * _GAUGE_WIDTH)
    colour = "green" if 0.5 <= share <= 1 else "yellow"
    bar = click.style("█" * full, fg=colour) + click.style("░" * (_GAUGE_WIDTH - full), dim=True)
    return f"{name:<7} {bar} {share:>5.0%}  {words}"


def _table(listing: summary.Listing, everything: bool) -> Iterator[str]:
    headings, rows, numbers = listing
    if not rows:
        return
    left_out, half = 0 if everything else len(rows) - _MOST_ROWS, _MOST_ROWS // 2
    shown = rows[:half] + rows[-half:] if left_out > 0 else rows
    heading, _, *lines = grid(headings, shown, [n in numbers for n in range(len(headings))])
    if left_out > 0:
        lines.insert(half, click.style(f"... {left_out:,} more; --all shows them", dim=True))
    yield click.style(heading, dim=True)
    yield from lines
