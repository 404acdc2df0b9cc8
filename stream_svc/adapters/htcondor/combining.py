"""Tells each job once, from its log records, its ads and what earlier calls have told."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from stream_svc.adapters.htcondor import ad_story, log_story
from stream_svc.adapters.htcondor.attributes import merged
from stream_svc.adapters.htcondor.job_ads import JobAd
from stream_svc.adapters.htcondor.log_records import Step
from stream_svc.adapters.htcondor.memory import ENDINGS, IN_A_RUN, Memory, Told
from stream_svc.adapters.kit.base import Remarks
from stream_svc.codecs.lenient import Event

OTHER_ZONE = (
    "the log's times are hours away from those of the ads: give the log's zone with --timezone"
)
_SAME_MOMENT = 2
_ANY_ZONE = 26 * 3600


@dataclass(frozen=True)
class Turn:
    """The circumstances of one flush. Times are in seconds."""

    is_live: bool
    """If not, a file that is read again tells its ended jobs again, as duplicates."""
    ads_until: float
    """A later change is left for the log to tell."""
    waits_from: float
    """The log may be about to explain an eviction from this time on."""
    polled_at: int | None


class Teller:
    def __init__(self, memory: Memory, turn: Turn, remarks: Remarks) -> None:
        self._memory, self._turn, self._remarks = memory, turn, remarks

    def tell(self, job: str, steps: list[Step], ads: Iterable[JobAd]) -> Iterator[Step]:
        latest = {ad.submitted_at: ad for ad in sorted(ads, key=_progress)}
        stories: list[tuple[list[Step], JobAd | None]] = []
        for life in log_story.lives(steps):
            ad = _ad_of(life, latest.values())
            if ad:
                del latest[ad.submitted_at]
            stories.append((life, ad))
        stories += [([], ad) for ad in latest.values()]
        for life, ad in sorted(stories, key=lambda pair: _begins_at(*pair)):
            yield from self._life(job, life, ad)

    def _life(self, job: str, life: list[Step], ad: JobAd | None) -> list[Step]:
        described = merged(*(step.fields for step in life if step.event == "described"))
        records = [step for step in life if step.event != "described"]
        if not (records or ad):
            return []
        if self._has_ended(job, records, ad):
            if not self._turn.is_live:
                self._remarks.passed_over["HTCondor jobs whose end was read before"] += 1
            return []
        before = self._memory.open.get(job)
        told = _continued(before, records, ad)
        was_described = told.queued_at is not None
        steps = []
        if records and ad:
            steps, records = _beginning(records, ad, told), _with_first_hold(records, ad)
        steps += log_story.story(self._without_waiting(job, records), told)
        if ad:
            self._check_zone(records, ad)
            _add_usage(steps, ad, told)
            steps += self._rest(job, ad, told)
            described = merged(described, ad.carried)
            if told.event and not (steps or was_described):
                steps = [Step("usage", told.time, {"event_id": "ad"}, ad.source, ad.line)]
            told.queued_at = ad.submitted_at
        self._remember(job, before, told)
        return _with_attributes(steps, described)

    def _has_ended(self, job: str, records: list[Step], ad: JobAd | None) -> bool:
        memory, is_live = self._memory, self._turn.is_live
        if job not in memory.ended:
            if not (is_live and ad and ad.ending) or records or job in memory.open:
                return False
            return ad.entered_at <= memory.forgotten_until
        ended_at, by_log = memory.ended[job]
        if (ad.submitted_at if ad else records[0].time) <= ended_at:
            return is_live or by_log != bool(records) or not _ends(records, ad)
        # Such as the removal of a job that was left in the queue.
        return not ad and records[0].event in ENDINGS and job not in memory.open

    def _rest(self, job: str, ad: JobAd, told: Told) -> list[Step]:
        """What the log has not told, and is not about to."""
        steps = ad_story.story(ad, told, self._turn.polled_at) if told.event not in ENDINGS else []
        if ad.changed_at > self._turn.ads_until or job in self._memory.waiting:
            is_due = False
        elif told.by_log and not ad.ending:
            is_due = ad.changed_at > told.time + _SAME_MOMENT
        else:
            is_due = ad.changed_at >= told.time - _SAME_MOMENT * bool(ad.ending)
        if not is_due:  # but no log shows a hold at submission
            is_on_hold = ad.was_submitted_on_hold and told.event == "submitted"
            missing = {"submitted": bool(told.event), "held": is_on_hold}
            steps = [step for step in steps if missing.get(step.event)]
        return _noted(steps, told)

    def _without_waiting(self, job: str, records: list[Step]) -> list[Step]:
        last = next((step for step in reversed(records) if step.event != "usage"), None)
        if last and last.is_unexplained and last.time >= self._turn.waits_from:
            self._memory.waiting[job] = last
            return [step for step in records if step is not last]
        return records

    def _check_zone(self, records: list[Step], ad: JobAd) -> None:
        if records and records[0].event == "submitted":
            apart = abs(records[0].time - ad.submitted_at) + _SAME_MOMENT
            if apart >= 1800 and apart % 1800 <= 2 * _SAME_MOMENT:
                self._remarks.warnings[OTHER_ZONE] += 1

    def _remember(self, job: str, before: Told | None, told: Told) -> None:
        memory = self._memory
        is_older = before is not None and told is not before and told.time < before.time
        if told.event in ENDINGS:
            ending = (max(told.time, told.queued_at or 0), told.by_log)
            memory.ended[job] = max(memory.ended.get(job, ending), ending)
        if is_older or not told.event:
            return
        memory.open.pop(job, None)  # so that the longest silent come first
        if told.event not in ENDINGS:
            memory.open[job] = told


def _progress(ad: JobAd) -> tuple[bool, int]:
    return bool(ad.ending), ad.changed_at


def _begins_at(life: list[Step], ad: JobAd | None) -> int:
    return ad.submitted_at if ad else life[0].time


def _ad_of(life: list[Step], ads: Iterable[JobAd]) -> JobAd | None:
    """Ids are reused. The margin is for a log that is read in the wrong zone."""
    first, last = life[0].time, life[-1].time

    def distance(ad: JobAd) -> int:
        return max(ad.submitted_at - last, first - ad.entered_at if ad.ending else 0, 0)

    near = [ad for ad in ads if distance(ad) <= _ANY_ZONE]
    return min(near, key=lambda ad: (distance(ad), abs(ad.submitted_at - first)), default=None)


def _continued(before: Told | None, records: list[Step], ad: JobAd | None) -> Told:
    """What was told, unless this is another job of the same id, or its log is read again."""
    if before is None:
        return Told()
    if ad and before.queued_at not in (None, ad.submitted_at):
        return Told()
    first = next((step for step in records if step.event != "usage"), None)
    if first is None:
        is_other = ad and not before.queued_at and ad.submitted_at > before.time + _ANY_ZONE
        return Told() if is_other else before
    is_submission = first.event == "submitted"
    if before.by_ad:
        is_later = before.runs and first.time > before.time + _SAME_MOMENT
        return Told() if is_submission and is_later else before
    if is_submission and before.has_submitted:
        return Told(queued_at=before.queued_at if first.time <= before.time else None)
    if first.time < before.time:
        return Told(queued_at=before.queued_at, has_submitted=not is_submission)
    return before


def _ends(records: list[Step], ad: JobAd | None) -> bool:
    return bool(ad and ad.ending) or any(step.event in ENDINGS for step in records)


def _beginning(records: list[Step], ad: JobAd, told: Told) -> list[Step]:
    """What happened before the log begins: the ad's story, up to the state that the log needs."""
    if records[0].event == "submitted" or (told.by_log and told.has_submitted):
        return []
    steps = ad_story.story(ad, told, None)
    submitted = [] if told.has_submitted else [steps.pop(0)]
    if told.by_log:
        return _noted(submitted, told)
    first = next((step for step in records if step.event != "usage"), records[0])
    steps = [step for step in steps if step.time <= first.time and step.event not in ENDINGS]
    if first.event == "running":
        while steps and steps[-1].event in IN_A_RUN:
            steps.pop()  # the log has this start, after any transfer of input
    elif first.event != "released":
        # The runs that the log starts are its own, and so is the end of the one before them.
        soon = first.time + _SAME_MOMENT
        restarts = sum(step.event == "running" and step.time <= soon for step in records)
        while steps and first.time - steps[-1].time <= _SAME_MOMENT:
            is_only_start = len(steps) == 1 and told.event not in IN_A_RUN
            if steps[-1].event == "running" and (is_only_start or not restarts):
                break
            restarts -= steps.pop().event == "running"
    return _noted(submitted + steps, told)


def _with_first_hold(records: list[Step], ad: JobAd) -> list[Step]:
    """No log shows that a job was submitted on hold."""
    if not (records and records[0].event == "submitted" and ad.was_submitted_on_hold):
        return records
    return [records[0], replace(records[0], event="held", fields=ad.hold or {}), *records[1:]]


def _add_usage(steps: list[Step], ad: JobAd, told: Told) -> None:
    """A log has none for a run that the job's own policy removes."""
    if steps and steps[-1].event in ENDINGS and ad.runs and ad.runs.end == ad.entered_at:
        usage = {n: v for n, v in ad.runs.usage.items() if "cpu" in n or not told.is_sampled}
        steps[-1] = replace(steps[-1], fields=usage | steps[-1].fields)


def _noted(steps: list[Step], told: Told) -> list[Step]:
    for step in steps:
        told.note(step)
        told.by_ad = True
        told.run_is_by_ad = step.event == "running" or (
            told.run_is_by_ad and told.event in IN_A_RUN
        )
    return steps


def _with_attributes(steps: list[Step], described: Event) -> list[Step]:
    """On the first step, and on those that make rows: the first may turn out a duplicate."""
    if not described:
        return steps
    if any("gpu_type" in step.fields for step in steps):  # an ad has only the last run's
        described = {name: value for name, value in described.items() if name != "gpu_type"}
    return [
        step
        if at and step.event in (*IN_A_RUN, "usage") and not step.provisional
        else replace(step, fields=merged(step.fields, described))
        for at, step in enumerate(steps)
    ]
