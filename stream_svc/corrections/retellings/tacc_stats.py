"""TACC Stats: fits samples to their job, whichever import or feed brought either."""

from bisect import bisect_right
from collections import defaultdict

from stream_svc.adapters.tacc_stats.job_matching import ALONE, SAMPLE_ID, fitted
from stream_svc.codecs.lenient import Event
from stream_svc.model.event import MICROS_PER_SECOND


def retell(events: list[Event]) -> list[Event]:
    samples: dict[tuple[str, int, str | None], Event] = {}
    others = []
    for event in events:
        mark, _, true_time = event.get("event_id", "").partition("@")
        if not mark.startswith(SAMPLE_ID):
            others.append(event)
            continue
        time = int(true_time) if true_time.isdecimal() and len(true_time) < 19 else event["time"]
        # It may be stored twice: by itself, and as fitted to its job.
        key = mark.removesuffix(ALONE), time, event.get("node")
        if "interval_seconds" not in samples.get(key, ()):
            samples[key] = event | {"event_id": mark, "time": time}
    return fitted(others, _counted_once(list(samples.values()))) if others else events


def _counted_once(samples: list[Event]) -> list[Event]:
    """An import that lacked one of a host's files gave the next sample all of that time."""
    by_host: dict[str | None, list[Event]] = defaultdict(list)
    for sample in sorted(samples, key=lambda one: (one["time"], -_since(one))):
        if sample.get("interval_seconds"):
            earlier = by_host[sample.get("node")]
            since = _since(sample)
            first = bisect_right(earlier, since, key=lambda one: one["time"])
            if within := [one for one in earlier[first:] if _since(one) >= since]:
                _take_away(sample, within)
            earlier.append(sample)
    return samples


def _since(sample: Event) -> int:
    return int(sample["time"] - round(sample.get("interval_seconds", 0) * MICROS_PER_SECOND))


def _take_away(sample: Event, within: list[Event]) -> None:
    whole = sample["interval_seconds"]
    sample["interval_seconds"] = rest = max(whole - sum(s["interval_seconds"] for s in within), 0)
    if (gflops := sample.pop("gflops", None)) is not None and rest:
        counted = sum(one.get("gflops", 0) * one["interval_seconds"] for one in within)
        sample["gflops"] = max(gflops * whole - counted, 0) / rest
    sample["counters"] = {
        name: max(rise - sum(one.get("counters", {}).get(name, 0) for one in within), 0)
        for name, rise in sample.get("counters", {}).items()
    }
