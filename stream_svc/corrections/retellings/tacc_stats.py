"""TACC Stats: fits samples to their job, whichever import or feed brought either."""

from stream_svc.adapters.tacc_stats.job_matching import SAMPLE_ID, fitted
from stream_svc.codecs.lenient import Event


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
        key = mark, time, event.get("node")
        if "interval_seconds" not in samples.get(key, ()):
            samples[key] = event | {"event_id": mark, "time": time}
    return fitted(others, list(samples.values())) if others else events
