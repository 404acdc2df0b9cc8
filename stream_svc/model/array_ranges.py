"""Ids such as `9_[1-9:2,12%4]`, by which one record stands for many elements of a job array."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.columnar.arrays import Ints, as_mask, with_column

MAX_ARRAY_ELEMENTS = 100_000
MAX_ELEMENTS_AT_ONCE = 20 * MAX_ARRAY_ELEMENTS
"""A few bytes stand for a whole array, so the sum of many needs a limit too."""
_ITEM = re.compile(r"(\d+)(?:-(\d+)(?::([1-9]\d*))?)?", re.ASCII)
_MASK = re.compile(r"0x[0-9a-fA-F]+")
_MOST_DIGITS = 18


def element_count(display_id: str) -> int:
    """1 for an id that has no range."""
    return (sum(map(len, _ranges(display_id))) or 1) if "_[" in display_id else 1


def element_counts(labels: pa.Array) -> Ints:
    """How many jobs each stands for, by its label `display_id`. Past the limit, it is one."""
    shown = pc.map_lookup(labels, "display_id", "first").fill_null("")
    counts, is_range = np.ones(len(labels), np.int64), as_mask(pc.match_substring(shown, "_["))
    found = map(element_count, shown.filter(is_range).to_pylist())
    counts[is_range] = [count if count <= MAX_ARRAY_ELEMENTS else 1 for count in found]
    return counts


def of_each_element(arrays: pa.RecordBatch, *, last_keeps_its_id: bool = False) -> pa.RecordBatch:
    """Repeats each row, with ids such as `9_3` as `job_id` and `display_id`. Count them first."""
    job_ids: list[str] = []
    sizes, labels = [], []
    shared = arrays["labels"].to_pylist(maps_as_pydicts="lossy")
    for job_id, of_the_array in zip(arrays["job_id"].to_pylist(), shared, strict=True):
        ids = _element_ids(of_the_array["display_id"])
        sizes.append(len(ids))
        labels += [of_the_array | {"display_id": one} for one in ids]
        job_ids += [*ids[:-1], job_id] if last_keeps_its_id else ids
    each = arrays.take(np.repeat(np.arange(len(arrays)), sizes))
    each = with_column(each, "job_id", pa.array(job_ids, pa.string()))
    return with_column(each, "labels", pa.array(labels, arrays["labels"].type))


def as_ranges(elements: str) -> str:
    """Some releases of Slurm give the elements as a bit mask."""
    if not _MASK.fullmatch(elements):
        return elements
    runs = re.finditer("1+", f"{int(elements, 16):b}"[::-1])
    return ",".join(f"{r.start()}-{r.end() - 1}" if len(r[0]) > 1 else str(r.start()) for r in runs)


def _element_ids(display_id: str) -> list[str]:
    leader = display_id.partition("_[")[0]
    indexes = dict.fromkeys(index for some in _ranges(display_id) for index in some)
    return [f"{leader}_{index}" for index in indexes] or [display_id]


def _ranges(display_id: str) -> list[range]:
    """What follows `%` only limits how many run at once. An item that is cut short is left out."""
    elements = re.split(r"[%\]]", display_id.partition("_[")[2], maxsplit=1)[0]
    found = []
    for item in filter(None, map(_ITEM.fullmatch, as_ranges(elements).split(","))):
        texts = (item[1], item[2] or item[1], item[3] or "1")
        first, last, step = (int(text[:_MOST_DIGITS]) for text in texts)
        found.append(range(first, last + 1, step))
    return found
