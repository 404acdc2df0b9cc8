"""Readings in Prometheus's text format."""

import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np
from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.utils import floatToGoString

from stream_svc.errors import ServiceError
from stream_svc.metrics.catalog import CATALOG, Metric
from stream_svc.metrics.grouping import Labels
from stream_svc.metrics.samples import Readings, bucket_bounds

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_HELP_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n"})
_LABEL_ESCAPES = _HELP_ESCAPES | {ord('"'): r"\""}


def exposition(readings: Readings, job_labels: Iterable[str], *, with_process: bool) -> bytes:
    """As prometheus_client would write it, but without its cost for each series."""
    metrics = [metric for metric in CATALOG if metric in readings]
    metrics += [metric for metric in readings if metric not in CATALOG]
    job_labels = tuple(job_labels)
    text = "".join(
        line
        for metric in metrics
        if "prometheus" in metric.outputs
        for line in _lines(metric, readings, metric.label_names(job_labels))
    )
    process = generate_latest(ProcessCollector(registry=None)) if with_process else b""
    return text.encode() + process


def write_exposition(path: Path, readings: Readings, job_labels: Iterable[str]) -> None:
    """Replace a regular file atomically, since node_exporter may read it at any time."""
    text = exposition(readings, job_labels, with_process=False)
    try:
        if path.is_symlink() or (path.exists() and not path.is_file()):
            path.write_bytes(text)
        else:
            temporary = path.with_name(f".{path.name}.{os.getpid()}")
            temporary.write_bytes(text)
            temporary.replace(path)
    except OSError as error:
        raise ServiceError(f"cannot write the metrics to {path}: {error.strerror}") from None


def _lines(metric: Metric, readings: Readings, names: tuple[str, ...]) -> Iterator[str]:
    name, values = metric.prefix + metric.name, readings[metric]
    if metric.kind == "counter" and not name.endswith("_total"):
        name += "_total"
    yield f"# HELP {name} {metric.doc.translate(_HELP_ESCAPES)}\n# TYPE {name} {metric.kind}\n"
    ordered = sorted(values)
    if metric.kind != "histogram":
        for labels in ordered:
            yield f"{name}{_braces(names, labels)} {_number(values[labels])}\n"
    elif ordered:
        cells, bounds = np.array([values[labels] for labels in ordered]), bucket_bounds(metric)
        running = np.cumsum(cells[:, :-1], axis=1).tolist()
        for labels, counts, total in zip(ordered, running, cells[:, -1].tolist(), strict=True):
            pairs = _pairs(names, labels)
            before = "".join(f"{pair}," for label, pair in pairs if label < "le")
            after = "".join(f",{pair}" for label, pair in pairs if label > "le")
            for bound, count in zip(bounds, counts, strict=True):
                yield f'{name}_bucket{{{before}le="{bound}"{after}}} {_number(count)}\n'
            yield f"{name}_count{_braces(names, labels)} {_number(counts[-1])}\n"
            yield f"{name}_sum{_braces(names, labels)} {_number(total)}\n"


def _pairs(names: tuple[str, ...], labels: Labels) -> list[tuple[str, str]]:
    named = sorted(zip(names, labels, strict=True))
    return [(name, f'{name}="{text.translate(_LABEL_ESCAPES)}"') for name, text in named]


@lru_cache(maxsize=2**15)
def _braces(names: tuple[str, ...], labels: Labels) -> str:
    return "{" + ",".join(pair for _, pair in _pairs(names, labels)) + "}" if names else ""


def _number(value: float) -> str:
    if -1e6 < value < 1e6:
        return repr(float(value))
    return str(floatToGoString(value))  # type: ignore[no-untyped-call]
