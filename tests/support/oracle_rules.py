"""The oracle's states, its order of events, and what it makes of a snapshot."""

STATE_AFTER = {
    "submitted": "queued",
    "resumed": "running",
    "released": "queued",
    "preempted": "queued",
    "requeued": "queued",
}
ENDED = {"succeeded", "failed", "cancelled", "lost"}
IN_A_RUN = {"leased", "starting", "running", "suspended"}
ON_A_NODE = {"running", "suspended"}
MARKS = [
    *(None, "submitted_at", "requeued_at", "queued", "held", "leased", "starting", "started_at"),
    *("running", "suspended", "ended", "succeeded_at", "failed_at", "cancelled_at"),
    *("succeeded", "failed", "cancelled"),
]


def identity(event):
    event = event.get("as_sent", event)
    names = ["cluster", "job_id", "task_id", "event", "time", "event_id", "from_snapshot"]
    return tuple(event.get(name) for name in names + ["node"] * (event["event"] == "usage"))


def mark_of(event):
    return event.get("from_snapshot", "")


def is_sighting(event):
    """Whether it has a snapshot's own time."""
    return bool(mark_of(event)) and not mark_of(event).endswith("_at")


def job_of(event):
    return event["cluster"], event["job_id"]


def sort_key(event):
    mark = MARKS.index(event.get("from_snapshot"))
    if event["event"] in ENDED and "is_echo" not in event:
        return event["time"], 2 if "task_id" in event else 3, mark
    return event["time"], event["event"] != "submitted" or mark_of(event) == "queued", mark


def effect_of_a_snapshot(job, event):
    mark, time, state = (
        mark_of(event),
        event["time"],
        STATE_AFTER.get(event["event"], event["event"]),
    )
    if mark == "ended":
        return "nothing"
    if not job:
        return "begin"
    last_time = job.last["time"]
    if mark == "started_at":
        if time > last_time:
            return "restart" if job.state in ON_A_NODE else "move" if job.is_open else "begin"
        if time == last_time:
            return "move" if job.is_open and job.state not in ON_A_NODE else "nothing"
        is_first = not job.runs and job.last["event"] not in ("suspended", "resumed")
        return "move" if job.is_open and is_first and is_sighting(job.last) else "nothing"
    if mark == "requeued_at":
        return "move" if job.run and time > last_time else "nothing"
    if not is_sighting(event):
        if job.is_open and (time >= last_time or is_sighting(job.last)):
            return "move"
        return "nothing" if state == job.state else "late"

    newest = max(last_time, job.seen_at)
    if state == job.state:
        return "sample" if job.is_open and time >= newest else "nothing"
    if state == "queued" and time <= last_time:
        return "nothing"
    was_dated = job.state != "lost" and mark_of(job.last).endswith("_at")
    awaits_a_newer_one = was_dated and job.seen_at < last_time
    if not job.is_open:
        is_new = state not in ENDED and time > newest and not awaits_a_newer_one
        return "begin" if is_new else "late"
    if time < newest or (time == newest and MARKS.index(state) < MARKS.index(job.state)):
        return "late"
    if job.state in ON_A_NODE and state not in ON_A_NODE | ENDED:
        return "late" if awaits_a_newer_one else "restart" if state in IN_A_RUN else "move"
    return "move"
