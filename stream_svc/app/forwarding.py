"""`forward`: files into Kafka."""

from stream_svc.adapters.chunks import joined
from stream_svc.adapters.translator import ReadReport
from stream_svc.codecs.times import TimeReader
from stream_svc.errors import SettingsError
from stream_svc.files.progress import Display
from stream_svc.files.reading import read_files, translator_for
from stream_svc.forwarders.files import FileForwarder, without_jobs_ended_before
from stream_svc.kafka.configured import brokers_of
from stream_svc.kafka.sender import Sender
from stream_svc.pipeline.context import wall_micros
from stream_svc.settings.forward import ForwardSettings


async def forward(
    settings: ForwardSettings, paths: list[str], display: Display
) -> tuple[ReadReport, FileForwarder]:
    translator = translator_for(settings, saved={})
    chunks = read_files(paths, translator, wall_micros(), display.reading(paths))
    times = TimeReader(settings.timezone)
    try:
        since = times.micros(settings.since) if settings.since else None
    except ValueError as error:
        raise SettingsError(f"--since: {settings.since!r} {error}") from None
    translator.report.remarks.assumed_utc = times.assumed_utc
    sender = Sender(brokers_of(settings), settings.topic)
    forwarder = FileForwarder(sender, settings.key_by)
    try:
        await sender.connect()
        if since is None:
            await forwarder.forward(chunks)
        else:  # only a job's last event tells whether to send its first
            await forwarder.forward(iter([without_jobs_ended_before(since, joined(chunks))]))
    finally:
        await sender.close()
    return translator.report, forwarder
