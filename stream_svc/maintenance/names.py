"""Finds a person's name in texts and payloads, and takes it out of rows."""

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.columnar.arrays import Mask, as_mask, unnest, with_column

_PERSONAL = ("owner", "name", "sent_labels")
_FREE_TEXTS = ("queue", "job_set", "reason", "node", "worker", "priority_class", "source")
"""The ids are not among them: they tell a job's events from other jobs', and from duplicates."""
_OWNER = re.compile(rb'"(?:owner|user|user_?name)" *: *"([^"]+)"')


def mentions(rows: pa.RecordBatch, columns: tuple[str, ...], name: str) -> Mask:
    """Where any of these columns has the name as a word, plain or as JSON writes it."""
    escaped = json.dumps(name)[1:-1]
    upper = re.sub(r"(?<=\\u)....", lambda digits: digits[0].upper(), escaped)
    forms = b"|".join(re.escape(form.encode()) for form in {name, escaped, upper})
    word = re.compile(rb"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))(?:" + forms + rb")(?![A-Za-z0-9])")

    def is_in(text: bytes) -> bool:
        for owner in _OWNER.findall(text):  # alice.smith is not alice
            if word.search(owner) and not word.fullmatch(owner):
                text = re.sub(re.escape(owner) + rb"(?![A-Za-z0-9])", b" ", text)
        return bool(word.search(text))

    found = np.zeros(len(rows), np.bool_)
    for column in columns:
        is_map = pa.types.is_map(rows[column].type)
        row, *_, texts = unnest(rows[column]) if is_map else (np.arange(len(rows)), rows[column])
        coded = texts.cast(pa.binary()).dictionary_encode()
        has_it = pa.array(list(map(is_in, coded.dictionary.to_pylist())), pa.bool_())
        found[row[as_mask(has_it.take(coded.indices))]] = True
    return found


def anonymous(rows: pa.RecordBatch, name: str | None) -> pa.RecordBatch:
    """Without owner, name and labels, and without the other texts that have this name in them."""
    if not len(rows):
        return rows
    names = rows.schema.names
    for column in filter(names.__contains__, _PERSONAL):
        rows = with_column(rows, column, pa.nulls(len(rows), rows[column].type))
    if "labels" in names:
        rows = with_column(rows, "labels", pa.repeat(pa.scalar([], rows["labels"].type), len(rows)))
    for column in filter(names.__contains__, _FREE_TEXTS if name else ()):
        has_it = mentions(rows, (column,), name or "")
        if column == "source":  # a topic's name is needed to account for its offsets
            has_it &= as_mask(rows["source_partition"].is_null())
        rows = with_column(rows, column, pc.if_else(has_it, None, rows[column]))
    return rows
