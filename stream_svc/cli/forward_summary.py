"""What `forward` says at the end."""

from stream_svc.cli.input_summary import conclude, plural, say
from stream_svc.errors import ServiceError
from stream_svc.forward.command import Forwarded
from stream_svc.settings.forward import ForwardSettings


def report_forwarding(outcome: Forwarded, settings: ForwardSettings) -> None:
    read, records = outcome.read, outcome.records
    noun = "record" if read.auxiliary else "event"
    say(f"Sent {plural(records['sent'], noun)} to {settings.topic}.")
    if earlier := records["already_sent"]:
        say(f"Left out {plural(earlier, 'record')} that an earlier call had sent.")
    if skipped := records["skipped"]:
        say(f"Skipped {plural(skipped, 'event')} of jobs that ended before {settings.since}.")
    if unknown := outcome.jobs_of_unknown_set:
        say(
            f"Warning: {plural(unknown, 'job')} began before these files, with no job_set here. "
            "Keyed by job_id, they may miss their earlier events: give job_set on every event."
        )
    if outcome.too_large:
        read.examples.append(f"{plural(outcome.too_large, 'event')} too large for the broker")
    conclude(read, read.rejects + outcome.too_large, settings)
    if outcome.problems:
        raise ServiceError("; ".join(outcome.problems))
    has_usable = read.events + read.auxiliary > outcome.too_large or read.remarks.understood
    if read.rejects + outcome.too_large and not (has_usable or outcome.was_stopped):
        raise ServiceError("no usable record: every one was rejected")
