"""The `preview` command: reads some records, and works out what they would come to."""

from collections import Counter
from typing import NamedTuple

import pyarrow as pa

from stream_svc.codecs.decoder import Decoder
from stream_svc.codecs.framing import frame
from stream_svc.codecs.mapping.query import SqlMapping
from stream_svc.columnar.arrays import concat
from stream_svc.errors import ServiceError, SettingsError
from stream_svc.files.mappings import shipped_names, text_of
from stream_svc.preview import findings, sampling
from stream_svc.preview.findings import Applied
from stream_svc.preview.sampling import Sample
from stream_svc.preview.shapes import evenly, fields_of
from stream_svc.preview.starter import starter_mapping
from stream_svc.settings.preview import PreviewSettings

_STUDIED_RECORDS, _TRIED_RECORDS = 20_000, 50


class Preview(NamedTuple):
    sample: Sample
    events: pa.RecordBatch
    applied: Applied
    skips: Counter[str]
    warnings: list[str]


class Starter(NamedTuple):
    """For records that are not events, when no mapping was given."""

    sample: Sample
    sql: str
    fitting: list[str]
    """The shipped mappings that make events of them."""


async def preview(settings: PreviewSettings, path: str | None) -> Preview | Starter:
    topic = "" if path else settings.topic
    if topic is None or not (path or settings.brokers):
        raise SettingsError("give a file, or --brokers and --topic")
    for other in settings.mapping.keys() - {"", topic}:
        raise SettingsError(f"--mapping names the topic {other!r}, which is not being previewed")
    sample = sampling.of_file(path, settings) if path else await sampling.of_topic(topic, settings)
    if not (records := sample.records):
        raise ServiceError(f"{sample.source} has no records{' since then' * bool(settings.since)}")
    mapping = settings.mapping.get(topic) or settings.mapping.get("")
    mostly_bad = 2 * sum(bool(record.reason) for record in records) > len(records)
    is_foreign = sample.needs_a_mapping or (mostly_bad and not mapping)
    if is_foreign and (fields := fields_of(one.value for one in evenly(records, _STUDIED_RECORDS))):
        sql = starter_mapping(fields, has_timestamps=not path)
        return Starter(sample, sql, _fitting_mappings(sample))
    events = concat(sample.batches)
    applied = Applied(events)
    warnings = [*dict.fromkeys(sample.warnings), *applied.doubts()]
    if spread := findings.spread_jobs(records, events):
        warnings.append(
            f"{spread:,} jobs have records in more than one partition, which `run` would follow "
            "apart. Have `forward` map this topic into another, which it keys by job"
        )
    skips = findings.skips_by_cause(records, text_of(mapping) if mapping else "")
    return Preview(sample, events, applied, skips, warnings)


def _fitting_mappings(sample: Sample) -> list[str]:
    context = sample.contexts[0][:_TRIED_RECORDS] if sample.contexts else None
    values = [one.value for one in sample.records[: len(context) if context else _TRIED_RECORDS]]
    framed, fitting = frame(values, sample.source if context else "", context=context), []
    for name in shipped_names():
        decoded = Decoder("default", None, {"": SqlMapping(name, text_of(name))}).decode(framed)
        fitting += [name] * (len(decoded.events) > len(decoded.rejects))
    return fitting
