"""An ad's times and counts, kept in the `event_id` of one of its events.

With them, an ad can be merged with a log or replaced by a newer ad that another import reads.
They are stored in the lake, so figures may only be appended.
"""

from operator import attrgetter

from stream_svc.adapters.htcondor.attributes import known
from stream_svc.adapters.htcondor.job_ads import ENDED, JobAd, Runs, Status
from stream_svc.codecs.lenient import Event
from stream_svc.model.event import CARRIED

BY_AN_AD, BY_A_LOG = "htcondor-ads", "htcondor-log"
"""How the `event_id` starts of each event that an ad gave, and of a log's that has a summary."""
_TIMES = ("first_start", "previous_start", "start", "end", "vacated_at", "suspended_at")
_FIGURES = ("count", "is_staging", "earlier_seconds", "suspended_seconds", "earlier_cpu_seconds")
_USAGE = ("cpu_seconds_used", "memory_used_bytes")
_times_of, _figures_of = attrgetter(*_TIMES), attrgetter(*_FIGURES)


def summary_of(ad: JobAd) -> str:
    since = ad.submitted_at
    flags = (ad.hold is not None) + 2 * ad.was_submitted_on_hold + 4 * ad.has_queue_date
    figures: list[float | None] = [since, ad.status, ad.entered_at - since, flags]
    if runs := ad.runs:
        figures += [None if time is None else time - since for time in _times_of(runs)]
        figures += [*_figures_of(runs), *map(runs.usage.get, _USAGE)]
    return ":" + ",".join(["" if figure is None else f"{figure:.17g}" for figure in figures])


def ad_of(event: Event, by_ads: list[Event], source: str) -> JobAd | None:
    """The ad that this event sums up, if any. `by_ads` has the events that the job's ads gave."""
    if not event.get("event_id", "").startswith((BY_AN_AD, BY_A_LOG)):
        return None
    if not (text := event["event_id"].partition(":")[2]):
        return None
    figures = [None if not x else int(x) if x.isdecimal() else float(x) for x in text.split(",")]
    since, number, entered, flags = (int(figure or 0) for figure in figures[:4])

    def latest(name: str, *fields: str) -> Event:
        found = [one for one in by_ads if one["event"] == name and one["time"] <= event["time"]]
        return {field: found[-1][field] for field in fields if found and field in found[-1]}

    runs = None
    if values := dict(zip((*_TIMES, *_FIGURES, *_USAGE), figures[4:], strict=False)):
        times = {n: None if (after := values[n]) is None else since + int(after) for n in _TIMES}
        given: Event = times | {name: values[name] for name in _FIGURES}
        usage = known(**{name: values[name] for name in _USAGE})
        runs = Runs(**given, place=latest("running", "node", "worker"), usage=usage)
    ending: Event = {
        name: event[name] for name in ("event", "reason", "exit_code") if name in event
    }
    return JobAd(
        job_id=event["job_id"],
        submitted_at=since,
        status=Status(number),
        entered_at=since + entered,
        previous_status=None,
        runs=runs,
        hold=latest("held", "reason", "labels") if flags & 1 else None,
        was_submitted_on_hold=bool(flags & 2),
        ending=ending if number in ENDED else {},
        carried={name: event[name] for name in CARRIED if name in event},
        source=source,
        line=0,
        has_queue_date=bool(flags & 4),
    )
