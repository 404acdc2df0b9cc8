"""`ingest`: files into the lake."""

import math

from stream_svc.adapters.chunks import joined
from stream_svc.adapters.translator import ReadReport
from stream_svc.app.stores import retrying
from stream_svc.errors import SettingsError, UnavailableError
from stream_svc.files.progress import Display
from stream_svc.files.reading import read_files, translator_for
from stream_svc.lake.format import INGEST_STREAM
from stream_svc.lake.opening import open_lake
from stream_svc.lake.writer import StreamWriter
from stream_svc.metrics.prometheus import write_exposition
from stream_svc.metrics.recorder import Recorder
from stream_svc.model.columns import as_ints
from stream_svc.pipeline.context import wall_micros
from stream_svc.pipeline.ingest import Import, Imported
from stream_svc.settings.engine import IngestSettings

_INGEST_PATIENCE_SECONDS = 120


async def ingest(
    settings: IngestSettings, paths: list[str], display: Display
) -> tuple[ReadReport, Imported]:
    recorder = Recorder(settings.metric_label, settings.max_series, ttl_seconds=math.inf)
    on_read, now = display.reading(paths), wall_micros()
    if settings.metrics_file and not settings.metrics_file.absolute().parent.is_dir():
        raise SettingsError(f"--metrics-file: there is no folder {settings.metrics_file.parent}")
    lake = await open_lake(settings.lake)
    store = retrying(lake.store, recorder, _INGEST_PATIENCE_SECONDS)
    try:
        translator = translator_for(settings, await StreamWriter(store, INGEST_STREAM).peek_notes())
        read = joined(read_files(paths, translator, now, on_read))
        events = read.events
        importing = Import(store, settings, recorder, display.applying(len(events)))
        engine = await importing.run(read, translator.save(), now)
    except UnavailableError as error:
        raise UnavailableError(f"the lake stayed unavailable: {error}. Run this again.") from None
    if settings.metrics_file:
        # A file's events are history, so ages count up to the latest of them.
        latest = int(as_ints(events["time"]).max()) if len(events) else now
        readings = recorder.read([engine], latest)
        write_exposition(settings.metrics_file, readings, recorder.job_labels.values())
    return translator.report, importing.imported
