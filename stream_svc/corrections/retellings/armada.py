"""Armada: settles a run's end by the scheduler's answer, which another import may have read."""

from stream_svc.adapters.armada.adapter import STAGES, UNSETTLED
from stream_svc.codecs.lenient import Event
from stream_svc.corrections.retellings.job_by_job import in_time_order


def retell(events: list[Event]) -> list[Event]:
    told: list[Event] = []
    stages: dict[str, int] = {}
    error: Event | None = None
    last = None
    for event in events:
        name, run_id = event["event"], event.get("event_id", "")
        if name == "usage":
            if run_id.startswith(UNSETTLED):
                error, stages[run_id.removeprefix(UNSETTLED)] = event, len(STAGES)
            else:
                told.append(event)
            continue
        if name in STAGES and run_id:
            if stages.get(run_id, 0) >= STAGES[name]:  # it would open a second run
                continue
            stages[run_id] = STAGES[name]
        elif name in ("requeued", "preempted"):
            stages[run_id] = len(STAGES)
        if error and name == "failed":
            if event.get("reason") == "error":
                code = event.get("exit_code") or error.get("exit_code")
                event = event | {"reason": error.get("reason"), "exit_code": code}
        elif error and name in ("requeued", "leased", "cancelled"):
            told.append(error | {"event": "requeued"})
            last = "requeued"
        if not (name == "requeued" and last in ("requeued", "preempted")):
            told.append(event)
        error, last = None, name
    return in_time_order([*told, *filter(None, [error])])
