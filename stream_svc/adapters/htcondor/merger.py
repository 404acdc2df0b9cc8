"""Merges a job's log entries and ads with what earlier calls emitted, so no event is doubled."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from stream_svc.adapters.htcondor import ad_builder, log_builder
from stream_svc.adapters.htcondor.attributes import merged
from stream_svc.adapters.htcondor.job_ads import JobAd
from stream_svc.adapters.htcondor.log_records import LogEvent
from stream_svc.adapters.htcondor.state import AdapterState, JobProgress
from stream_svc.adapters.htcondor.summary import BY_A_LOG, BY_AN_AD, summary_of
from stream_svc.adapters.kit.base import ENDINGS, ON_A_NODE, Remarks
from stream_svc.codecs.lenient import Event

OTHER_ZONE = (
    "the log's times are hours away from those of the ads: give the log's zone with --timezone"
)
_SAME_MOMENT = 2
_ANY_ZONE = 26 * 3600


@dataclass(frozen=True)
class FlushContext:
    """What the merger must know about this flush. Times are in seconds."""

    is_live: bool
    """If not, a file that is read again emits its ended jobs again, as duplicates."""
    ads_until: float
    """A later change is left for the log to report."""
    waits_from: float
    """The log may be about to explain an eviction from this time on."""
    polled_at: int | None


class JobMerger:
    def __init__(
        self, state: AdapterState, context: FlushContext, remarks: Remarks, *, marks_ads: bool
    ) -> None:
        """With `marks_ads`, the events show what ads gave, so that they can be merged again."""
        self._marks_ads = marks_ads
        self._state, self._context, self._remarks = state, context, remarks

    def merge(self, job: str, entries: list[LogEvent], ads: Iterable[JobAd]) -> Iterator[LogEvent]:
        """An id can be reused, so each instance of the job is paired with its own latest ad."""
        latest = {ad.submitted_at: ad for ad in sorted(ads, key=_recency)}
        instances: list[tuple[list[LogEvent], JobAd | None]] = []
        for instance in log_builder.split_at_reuse(entries):
            ad = _ad_of(instance, latest.values())
            if ad:
                del latest[ad.submitted_at]
            instances.append((instance, ad))
        instances += [([], ad) for ad in latest.values()]
        for instance, ad in sorted(instances, key=lambda pair: _begins_at(*pair)):
            yield from self._merge_one(job, instance, ad)

    def _merge_one(self, job: str, instance: list[LogEvent], ad: JobAd | None) -> list[LogEvent]:
        described = merged(*(entry.fields for entry in instance if entry.event == "described"))
        logged = [entry for entry in instance if entry.event != "described"]
        if not (logged or ad):
            return []
        if self._has_ended(job, logged, ad):
            if not self._context.is_live:
                self._remarks.passed_over["HTCondor jobs whose end was read before"] += 1
            return []
        before = self._state.open.get(job)
        emitted = _progress_so_far(before, logged, ad)
        was_described = emitted.queued_at is not None
        entries = []
        if logged and ad:
            entries, logged = _events_before_log(logged, ad, emitted), _with_first_hold(logged, ad)
        entries += log_builder.build_events(self._without_waiting(job, logged), emitted)
        if ad:
            self._check_zone(logged, ad)
            _add_usage(entries, ad, emitted)
            entries += self._events_after_log(job, ad, emitted)
            described = merged(described, ad.carried)
            if emitted.event and not (entries or was_described or self._marks_ads):
                entries = [LogEvent("usage", emitted.time, {"event_id": "ad"}, ad.source, ad.line)]
            emitted.queued_at = ad.submitted_at
        self._save_progress(job, before, emitted)
        entries = _with_attributes(entries, described)
        if ad and self._marks_ads and (entries or not was_described):
            return _marked(entries, ad, described, emitted.time)
        return entries

    def _has_ended(self, job: str, logged: list[LogEvent], ad: JobAd | None) -> bool:
        state, is_live = self._state, self._context.is_live
        if job not in state.ended:
            if not (is_live and ad and ad.ending) or logged or job in state.open:
                return False
            return ad.entered_at <= state.forgotten_until
        ended_at, by_log = state.ended[job]
        if (ad.submitted_at if ad else logged[0].time) <= ended_at:
            return is_live or by_log != bool(logged) or not _ends(logged, ad)
        # Such as the removal of a job that was left in the queue.
        return not ad and logged[0].event in ENDINGS and job not in state.open

    def _events_after_log(self, job: str, ad: JobAd, emitted: JobProgress) -> list[LogEvent]:
        """The ad's events that the log has not given, and is not about to."""
        if emitted.event in ENDINGS:
            return []
        entries = ad_builder.EventBuilder(ad, emitted, self._context.polled_at).build()
        if ad.changed_at > self._context.ads_until or job in self._state.waiting:
            is_due = False
        elif emitted.by_log and not ad.ending:
            is_due = ad.changed_at > emitted.time + _SAME_MOMENT
        else:
            is_due = ad.changed_at >= emitted.time - _SAME_MOMENT * bool(ad.ending)
        if not is_due:  # but no log shows a hold at submission
            is_on_hold = ad.was_submitted_on_hold and emitted.event == "submitted"
            missing = {"submitted": bool(emitted.event), "held": is_on_hold}
            entries = [entry for entry in entries if missing.get(entry.event)]
        return _emit_from_ad(entries, emitted)

    def _without_waiting(self, job: str, logged: list[LogEvent]) -> list[LogEvent]:
        last = next((entry for entry in reversed(logged) if entry.event != "usage"), None)
        if last and last.is_unexplained and last.time >= self._context.waits_from:
            self._state.waiting[job] = last
            return [entry for entry in logged if entry is not last]
        return logged

    def _check_zone(self, logged: list[LogEvent], ad: JobAd) -> None:
        if logged and logged[0].event == "submitted":
            apart = abs(logged[0].time - ad.submitted_at) + _SAME_MOMENT
            if apart >= 1800 and apart % 1800 <= 2 * _SAME_MOMENT:
                self._remarks.warnings[OTHER_ZONE] += 1

    def _save_progress(self, job: str, before: JobProgress | None, emitted: JobProgress) -> None:
        state = self._state
        is_older = before is not None and emitted is not before and emitted.time < before.time
        if emitted.event in ENDINGS:
            ending = (max(emitted.time, emitted.queued_at or 0), emitted.by_log)
            state.ended[job] = max(state.ended.get(job, ending), ending)
        if is_older or not emitted.event:
            return
        state.open.pop(job, None)  # so that the longest silent come first
        if emitted.event not in ENDINGS:
            state.open[job] = emitted


def _recency(ad: JobAd) -> tuple[bool, int]:
    return bool(ad.ending), ad.changed_at


def _begins_at(instance: list[LogEvent], ad: JobAd | None) -> int:
    return ad.submitted_at if ad else instance[0].time


def _ad_of(instance: list[LogEvent], ads: Iterable[JobAd]) -> JobAd | None:
    """Ids are reused. The margin is for a log that is read in the wrong zone."""
    first, last = instance[0].time, instance[-1].time

    def distance(ad: JobAd) -> int:
        return max(ad.submitted_at - last, first - ad.entered_at if ad.ending else 0, 0)

    near = [ad for ad in ads if distance(ad) <= _ANY_ZONE]
    return min(near, key=lambda ad: (distance(ad), abs(ad.submitted_at - first)), default=None)


def _progress_so_far(
    before: JobProgress | None, logged: list[LogEvent], ad: JobAd | None
) -> JobProgress:
    """The saved progress, unless this is another job of the same id, or its log is read again."""
    if before is None:
        return JobProgress()
    if ad and before.queued_at not in (None, ad.submitted_at):
        return JobProgress()
    first = next((entry for entry in logged if entry.event != "usage"), None)
    if first is None:
        is_other = ad and not before.queued_at and ad.submitted_at > before.time + _ANY_ZONE
        return JobProgress() if is_other else before
    is_submission = first.event == "submitted"
    if before.by_ad:
        is_later = before.runs and first.time > before.time + _SAME_MOMENT
        return JobProgress() if is_submission and is_later else before
    if is_submission and before.has_submitted:
        return JobProgress(queued_at=before.queued_at if first.time <= before.time else None)
    if first.time < before.time:
        return JobProgress(queued_at=before.queued_at, has_submitted=not is_submission)
    return before


def _ends(logged: list[LogEvent], ad: JobAd | None) -> bool:
    return bool(ad and ad.ending) or any(entry.event in ENDINGS for entry in logged)


def _events_before_log(logged: list[LogEvent], ad: JobAd, emitted: JobProgress) -> list[LogEvent]:
    """What happened before the log begins: the ad's events, up to the state that the log needs."""
    if logged[0].event == "submitted" or (emitted.by_log and emitted.has_submitted):
        return []
    entries = ad_builder.EventBuilder(ad, emitted, None).build()
    submitted = [] if emitted.has_submitted or not ad.has_queue_date else [entries.pop(0)]
    if emitted.by_log:
        return _emit_from_ad(submitted, emitted)
    first = next((entry for entry in logged if entry.event != "usage"), logged[0])
    entries = [
        entry for entry in entries if entry.time <= first.time and entry.event not in ENDINGS
    ]
    if first.event == "running":
        while entries and entries[-1].event in ON_A_NODE:
            entries.pop()  # the log has this start, after any transfer of input
    elif first.event != "released":
        # The runs that the log starts are its own, and so is the end of the one before them.
        soon = first.time + _SAME_MOMENT
        restarts = sum(entry.event == "running" and entry.time <= soon for entry in logged)
        while entries and first.time - entries[-1].time <= _SAME_MOMENT:
            is_only_start = len(entries) == 1 and emitted.event not in ON_A_NODE
            if entries[-1].event == "running" and (is_only_start or not restarts):
                break
            restarts -= entries.pop().event == "running"
    return _emit_from_ad(submitted + entries, emitted)


def _with_first_hold(logged: list[LogEvent], ad: JobAd) -> list[LogEvent]:
    """No log shows that a job was submitted on hold."""
    if not (logged and logged[0].event == "submitted" and ad.was_submitted_on_hold):
        return logged
    return [logged[0], replace(logged[0], event="held", fields=ad.hold or {}), *logged[1:]]


def _add_usage(entries: list[LogEvent], ad: JobAd, emitted: JobProgress) -> None:
    """A log has none for a run that the job's own policy removes."""
    if entries and entries[-1].event in ENDINGS and ad.runs and ad.runs.end == ad.entered_at:
        usage = {n: v for n, v in ad.runs.usage.items() if "cpu" in n or not emitted.is_sampled}
        entries[-1] = replace(entries[-1], fields=usage | entries[-1].fields)


def _emit_from_ad(entries: list[LogEvent], emitted: JobProgress) -> list[LogEvent]:
    for entry in entries:
        emitted.advance(entry)
        emitted.by_ad = True
        emitted.run_is_by_ad = entry.event == "running" or (
            emitted.run_is_by_ad and emitted.event in ON_A_NODE
        )
    return entries


def _marked(entries: list[LogEvent], ad: JobAd, described: Event, time: int) -> list[LogEvent]:
    """The ending has the ad's summary. While there is none, a `usage` event has it."""
    if not entries or entries[-1].event not in ENDINGS:
        entries = [*entries, LogEvent("usage", time, described, ad.source, ad.line)]
    marked = []
    for entry in entries:
        is_by_the_ad = (entry.source, entry.line) == (ad.source, ad.line)
        if is_by_the_ad or entry is entries[-1]:
            event_id = BY_AN_AD if is_by_the_ad else BY_A_LOG
            event_id += f" {entry.repeat + 1}" if entry.repeat else ""
            event_id += summary_of(ad) if entry is entries[-1] else ""
            entry = replace(entry, fields=entry.fields | {"event_id": event_id})
        marked.append(entry)
    return marked


def _with_attributes(entries: list[LogEvent], described: Event) -> list[LogEvent]:
    """Add them to the first event, and to those that make rows: the first may be a duplicate."""
    if not described:
        return entries
    if any("gpu_type" in entry.fields for entry in entries):  # an ad has only the last run's
        described = {name: value for name, value in described.items() if name != "gpu_type"}
    return [
        entry
        if at and entry.event in (*ON_A_NODE, "usage") and not entry.provisional
        else replace(entry, fields=merged(entry.fields, described))
        for at, entry in enumerate(entries)
    ]
