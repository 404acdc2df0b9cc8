"""What `forward` says at the end."""

from stream_svc.adapters.translator import ReadReport
from stream_svc.cli.summaries import conclude, plural, say
from stream_svc.forwarders.files import FileForwarder
from stream_svc.settings.forward import ForwardSettings


def report_forwarding(
    read: ReadReport, forwarder: FileForwarder, settings: ForwardSettings
) -> None:
    say(f"Sent {plural(forwarder.sent, 'event')} to {settings.topic}.")
    if skipped := read.events - forwarder.sent - forwarder.too_large:
        say(f"Skipped {plural(skipped, 'event')} of jobs that ended before {settings.since}.")
    if unknown := forwarder.jobs_of_unknown_set:
        say(
            f"Warning: {plural(unknown, 'job')} began before these files, with no job_set here. "
            "Keyed by job_id, they may miss their earlier events: give job_set on every event."
        )
    if forwarder.too_large:
        read.examples.append(f"{plural(forwarder.too_large, 'event')} too large for the broker")
    conclude(read, read.rejects + forwarder.too_large, settings)
