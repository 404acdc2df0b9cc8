"""Which job a row is about: a job, one of its steps, or many elements of an array."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.adapters.slurm.text_columns import TextColumns
from stream_svc.adapters.slurm.values import LimitError
from stream_svc.columnar.arrays import Mask, as_mask, lengths, with_column
from stream_svc.model.array_ranges import MAX_ARRAY_ELEMENTS, element_count, of_each_element

DEFAULT_CLUSTER = "slurm"
JOB_ID = r"[0-9]{1,10}(?:_[0-9]{1,10}|_\[[0-9,:%.x\-A-Fa-f]+\]?|\+[0-9]{1,5})?(?:\.[\w+.\-]+)?"
CUT_SHORT = (
    "Slurm cut an array's range short, so only the elements that it lists are counted; "
    "export with SLURM_BITSTR_LEN=0"
)
_NOT_AN_ID = "is not a job id, such as 12, 12_3 or 12.batch"
_NEVER_OF_A_STEP = ("User", "UID", "Partition")


def read_identity(texts: TextColumns, cluster: str | None) -> tuple[dict[str, Any], Mask]:
    """The columns, and which rows are steps. `step` is each row's whole id."""
    name = "JobIDRaw" if "JobIDRaw" in texts.columns else "JobID"
    texts.refuse(~_is_id(texts[name]), name, _NOT_AN_ID)
    whole = shown = _without_decimals(texts, texts[name])
    if name != "JobID" and "JobID" in texts.columns:
        is_sound = _is_id(texts["JobID"])
        texts.doubt(~is_sound & (lengths(texts["JobID"]) > 0), "JobID", _NOT_AN_ID)
        shown = pc.if_else(is_sound, _without_decimals(texts, texts["JobID"]), whole)
    is_range = as_mask(pc.match_substring(shown, "["))
    is_step = as_mask(pc.match_substring(whole, ".")) & ~is_range
    leader = _before("_", pc.replace_substring(shown, "+", "_"))
    counts, places = texts.distinct("JobID", _checked_count, is_range)
    if pc.match_substring(shown.filter(is_range), "..").true_count:
        texts.warnings[CUT_SHORT] += 1
    named = pa.repeat(cluster, texts.size) if cluster else texts.text("Cluster")
    return {
        "cluster": named.fill_null(DEFAULT_CLUSTER),
        "job_id": pc.if_else(is_step, _before(".", whole), whole) if is_step.any() else whole,
        "job_set": pc.if_else(lengths(leader) < lengths(shown), leader, None),
        "elements": np.array([count or 1 for count in counts], np.int32)[places],
        "display_id": shown,
        "step": whole,
    }, is_step


def with_a_record_for_each_element(records: pa.RecordBatch) -> pa.RecordBatch:
    """With no raw ids, an element is known as `9_3` from the start, so it is a job at once."""
    each = of_each_element(records)
    return with_column(each, "elements", pa.array(np.ones(len(each), np.int32)))


def _is_id(texts: pa.Array) -> Mask:
    is_id = as_mask(pc.ascii_is_decimal(texts)) & (lengths(texts) <= 10)
    is_id[~is_id] = as_mask(pc.match_substring_regex(texts.filter(~is_id), f"^{JOB_ID}$"))
    return is_id


def _without_decimals(texts: TextColumns, ids: pa.Array) -> pa.Array:
    """pandas saves job 101 as `101.0`, which is also the name of that job's first step."""
    is_float = as_mask(pc.ends_with(ids, ".0"))
    is_float &= np.any([lengths(texts[name]) > 0 for name in _NEVER_OF_A_STEP], axis=0)
    if not is_float.any():
        return ids
    jobs = _before(".", ids)
    return pc.if_else(is_float & ~as_mask(pc.is_in(jobs, ids)), jobs, ids)


def _before(mark: str, texts: pa.Array) -> pa.Array:
    return pc.list_element(pc.split_pattern(texts, mark), 0)


def _checked_count(display_id: str) -> int:
    if (count := element_count(display_id)) > MAX_ARRAY_ELEMENTS:
        raise LimitError(f"has more than the limit of {MAX_ARRAY_ELEMENTS:,} elements")
    return count
