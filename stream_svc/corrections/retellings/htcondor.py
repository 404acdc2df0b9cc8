"""HTCondor: merges a job's logs and ads as the adapter does when one import has them all."""

import math
from collections.abc import Iterator
from contextlib import suppress

from stream_svc.adapters.htcondor.job_ads import JobAd
from stream_svc.adapters.htcondor.log_records import LogEvent
from stream_svc.adapters.htcondor.merger import FlushContext, JobMerger
from stream_svc.adapters.htcondor.state import AdapterState
from stream_svc.adapters.htcondor.summary import BY_AN_AD, ad_of
from stream_svc.adapters.kit.base import Remarks
from stream_svc.codecs.lenient import Event
from stream_svc.model.event import MICROS_PER_SECOND

_OF_HISTORY = FlushContext(is_live=False, ads_until=math.inf, waits_from=math.inf, polled_at=None)
_NO_FIELDS = ("time", "event", "event_id", "at", "import_id")
_OF_A_SLOT = ("cpu", "gpu", "memory_bytes", "ephemeral_storage_bytes")


def retell(events: list[Event]) -> Iterator[Event]:
    by_ads = [event for event in events if event.get("event_id", "").startswith(BY_AN_AD)]
    logged = [event for event in events if not event.get("event_id", "").startswith(BY_AN_AD)]
    logged = _in_the_log_s_order(logged)
    last_of_import = {e.get("import_id"): e["at"] for e in logged if e["event"] != "usage"}
    entries = [_entry(event, event["at"] in last_of_import.values()) for event in logged]
    unused = {(event["event"], event["time"]): event for event in by_ads}
    stored = {event["at"]: event for event in logged}

    merger = JobMerger(AdapterState(), _OF_HISTORY, Remarks(), marks_ads=False)
    for entry in merger.merge(events[0]["job_id"], entries, _ads(events, by_ads)):
        told: Event = {"time": entry.time * MICROS_PER_SECOND, "event": entry.event}
        if entry.source != BY_AN_AD and stored.get(entry.line, {}).get("event") == entry.event:
            origin = stored.pop(entry.line)
        else:
            origin = unused.pop((entry.event, told["time"]), {})
        told |= {name: origin[name] for name in ("at", "import_id", "event_id") if name in origin}
        if not origin or (entry.repeat and "event_id" not in origin):
            told["event_id"] = str(entry.repeat + 1)
        yield {"job_set": events[0].get("job_set")} | entry.fields | told


def _in_the_log_s_order(events: list[Event]) -> list[Event]:
    """Within a second, the import that has the job's earlier part goes first."""
    spans: dict[int | None, list[int]] = {}
    for event in events:
        spans.setdefault(event.get("import_id"), [event["time"], 0])[1] = event["time"]
    return sorted(events, key=lambda event: (event["time"], spans[event.get("import_id")]))


def _ads(events: list[Event], by_ads: list[Event]) -> Iterator[JobAd]:
    for event in events:
        with suppress(ValueError, KeyError):  # anybody can send such an event_id
            if ad := ad_of(event, by_ads, BY_AN_AD):
                yield ad


def _entry(event: Event, ends_its_import: bool) -> LogEvent:
    """An import that lacked the job's earlier entries has used fields that are only stand-ins."""
    name = event["event"]
    stand_ins = _OF_A_SLOT if name == "running" else ("memory_used_bytes",) * (name != "usage")
    number = event.get("event_id", "").partition(":")[0].rpartition(" ")[2]
    return LogEvent(
        name,
        event["time"] // MICROS_PER_SECOND,
        {key: value for key, value in event.items() if key not in (*_NO_FIELDS, *stand_ins)},
        line=event["at"],
        repeat=int(number) - 1 if number.isascii() and number.isdigit() and len(number) < 9 else 0,
        is_unexplained=ends_its_import and name in ("preempted", "requeued"),
        provisional={key: event[key] for key in stand_ins if key in event},
    )
