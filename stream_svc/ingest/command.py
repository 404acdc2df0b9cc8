"""The `ingest` command: reads files, imports their events into the lake, and reports metrics."""

import math
from collections import Counter
from functools import partial

from msgspec.structs import replace

from stream_svc.adapters.translator import ReadReport
from stream_svc.clock import wall_micros
from stream_svc.corrections.anonymity import NAMED_AGAIN
from stream_svc.corrections.attempts import correct
from stream_svc.corrections.changes import Changes
from stream_svc.errors import ServiceError, SettingsError
from stream_svc.files.progress import Display
from stream_svc.files.reading import read_files, translator_for
from stream_svc.ingest import continuations, samples, schedd_ids
from stream_svc.ingest.importer import Imported, Importer
from stream_svc.ingest.registration import described, registered
from stream_svc.ingest.spool import Spool
from stream_svc.lake.format import INGEST_STREAM
from stream_svc.lake.import_log import (
    Import,
    import_with_id,
    read_imports,
    relying_on,
    store_import,
)
from stream_svc.lake.opening import (
    look_for_lake,
    open_existing_lake,
    open_lake,
    patient_store,
    reporting_an_outage,
)
from stream_svc.lake.rewrite_log import newest_correction
from stream_svc.lake.store import Store
from stream_svc.metrics import catalog
from stream_svc.metrics.catalog import Output
from stream_svc.metrics.exporters.prometheus import write_exposition
from stream_svc.metrics.exporters.pusher import pushing
from stream_svc.metrics.exporters.sink import Gauges
from stream_svc.metrics.recorder import Recorder
from stream_svc.model.auxiliary import AuxiliaryRecord
from stream_svc.settings.commands import IngestSettings
from stream_svc.stream.limits import OUTSIZED
from stream_svc.stream.operator import StreamOperator
from stream_svc.stream.operator_factory import OperatorFactory
from stream_svc.stream.readings import for_prometheus, for_pushing
from stream_svc.stream.trackers.tracker import ReadTime


async def ingest(
    settings: IngestSettings,
    paths: list[str],
    display: Display,
    *,
    replaces: int | None = None,
    dry_run: bool = False,
) -> tuple[ReadReport, Imported]:
    recorder = Recorder(settings.metric_label, settings.max_series, ttl_seconds=math.inf)
    on_read, now = display.reading(paths), wall_micros()
    if settings.metrics_file and not settings.metrics_file.absolute().parent.is_dir():
        raise SettingsError(f"--metrics-file: there is no folder {settings.metrics_file.parent}")
    factory = OperatorFactory(settings, recorder)
    on_retry = partial(recorder.count, catalog.COMMIT_FAILURES, "store")
    if replaces is not None:
        await open_existing_lake(settings.lake)
    backend = (await (look_for_lake if dry_run else open_lake)(settings.lake))[0]
    store = patient_store(backend, settings.give_up_after, on_retry)
    with reporting_an_outage():
        imports = await read_imports(store)
        replaced = None if replaces is None else import_with_id(imports, replaces)
        # An adapter that remembered earlier calls would make the events depend on their order.
        translator = translator_for(settings, {})
        read = translator.report
        spool = Spool(read_files(paths, translator, now, on_read))
        spool = await _with_the_lake_s_ids(store, spool, read, imports, replaces)
        if replaced and (read.unusable_files or (settings.strict and read.rejects)):
            raise ServiceError(f"import {replaces} stays, since its replacement has bad records")
        record = await registered(
            store, described(settings, read, spool), replaces, dry_run=dry_run
        )
        spool.mark(record.id, {source: file.format for source, file in read.files.items()})
        importer = Importer(store, settings, factory, spool, replaced, display.applying(len(spool)))
        imported, undone = importer.imported, (await newest_correction(store)).undone
        imported.id = record.id
        imported.overlapping = relying_on(imports, replaced, undone) if replaced else []
        standing = [i for i in imports if i.id not in (*undone, replaces, record.id)]
        read.remarks.warnings.update(continuations.warnings_for(record, standing))
        if dry_run:
            await importer.rehearse()
            read.remarks.warnings += _warnings_of(imported)
            return read, imported
        latest = _latest_time(spool) or now
        operators: dict[str, StreamOperator] = {}

        async def gauges(output: Output, _: bool) -> Gauges:
            return for_pushing(operators, recorder, ReadTime(latest, wall_micros()), output)

        async with pushing(settings, recorder, gauges, role="ingest"):
            operators[INGEST_STREAM] = operator = await importer.run(now)
        counts = {"records": dict(imported.records), "rows": dict(imported.rows)}
        overlaps = tuple(sorted(imported.overlaps - {record.id}))
        await store_import(store, replace(record, is_done=True, overlaps=overlaps, **counts))
    read.remarks.warnings += _warnings_of(imported)
    if settings.metrics_file:
        readings = for_prometheus([operator], recorder, ReadTime(latest, wall_micros()))
        write_exposition(settings.metrics_file, readings, recorder.job_labels.values())
    return read, imported


def _warnings_of(imported: Imported) -> Counter[str]:
    warnings = Counter({NAMED_AGAIN: imported.corrected.named_again})
    if size := imported.open_bytes:
        warnings[f"{OUTSIZED} (they take {size // 2**20:,} MiB)"] = 1
    return warnings


async def _with_the_lake_s_ids(
    store: Store, spool: Spool, read: ReadReport, imports: list[Import], replaces: int | None
) -> Spool:
    """In two formats, a record alone does not say which job it is of."""
    formats = {file.format for file in read.files.values()}
    earlier = {file.format for one in imports for file in one.files}
    steps = [samples.matched] * ("tacc-stats" in formats | earlier)
    steps += [schedd_ids.set_apart] * ("htcondor-ads" in formats)

    async def plan(changes: Changes) -> Spool:
        result = spool
        for step in steps:
            result = await step(result, changes.cut, replaces, read.remarks)
        return result

    return await correct(store, plan, dry_run=True) if steps and len(spool) else spool


def _latest_time(spool: Spool) -> int:
    """A file's records are history, so ages and deadlines count from the latest of them."""
    declared = (one.value.time for one in spool.auxiliary if isinstance(one.value, AuxiliaryRecord))
    return max([int(spool.histories.time.max(initial=0)), *declared])
