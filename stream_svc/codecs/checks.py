"""The rules that every event must meet, whatever its encoding, applied by column."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.codecs.lenient import event_name, missing
from stream_svc.codecs.times import OUT_OF_RANGE, UNSET
from stream_svc.columnar.arrays import (
    Mask,
    as_mask,
    is_set,
    lengths,
    never_null,
    unnest,
    with_any_for_null,
)
from stream_svc.errors import BadRecordError
from stream_svc.model.event import (
    FIELDS,
    MAX_AMOUNTS,
    MAX_HOSTS,
    MAX_MAP_ENTRIES,
    MAX_STRING_BYTES,
    MAX_TIME_MICROS,
    REQUIRED,
    UNSET_TIME,
    FieldType,
)
from stream_svc.model.lifecycle import MARKS
from stream_svc.model.tables import EVENT


def check_events(events: pa.RecordBatch) -> tuple[pa.RecordBatch, dict[int, str]]:
    """Return the events in their usual form, and the first problem of each bad row."""
    checker = _Checker()
    columns = [checker.column(name, events[name]) for name in FIELDS]
    return pa.RecordBatch.from_arrays(columns, schema=EVENT), checker.problems


class _Checker:
    def __init__(self) -> None:
        self.problems: dict[int, str] = {}

    def column(self, name: str, values: pa.Array) -> pa.Array:
        type_ = FIELDS[name]
        if type_ in (FieldType.TEXT_LIST, FieldType.TEXT_MAP, FieldType.DOUBLE_MAP):
            values = self._collection(name, never_null(values))
        elif values.null_count == len(values):
            pass
        elif type_ is FieldType.TEXT:
            values = self._text(name, values)
        elif type_ is FieldType.TIME:
            values = self._time(name, values)
        elif name != "exit_code":
            self._amount(name, values)
        if name in REQUIRED and values.null_count:
            self._reject(as_mask(values.is_null()), lambda _: missing(name))
        if name == "from_snapshot" and values.null_count < len(values):
            is_known = as_mask(pc.is_in(values, pa.array([None, *MARKS])))
            self._reject(~is_known, lambda _: f"{name} is set by stream-svc: leave it out")
        return self._event_names(values) if name == "event" else values

    def _time(self, name: str, values: pa.Array) -> pa.Array:
        micros, is_given = with_any_for_null(values), is_set(values)
        bad = is_given & ((micros < 0) | (micros > MAX_TIME_MICROS))
        self._reject(bad, lambda row: f"{name} {micros[row]} {OUT_OF_RANGE}")
        if not (is_unset := is_given & (micros == UNSET_TIME)).any():
            return values
        if name in REQUIRED:
            self._reject(is_unset, lambda _: f"{name} {UNSET}")
        return pc.if_else(is_unset, None, values)

    def _amount(self, name: str, values: pa.Array) -> None:
        self._reject(_not_amounts(values), lambda row: _not_an_amount(name, values[row]))
        if limit := MAX_AMOUNTS.get(name):
            self._reject(
                is_set(values) & (with_any_for_null(values) > limit),
                lambda row: f"{name} is {values[row]}, which no job has: the limit is {limit:,}",
            )

    def _text(self, name: str, values: pa.Array) -> pa.Array:
        sizes = lengths(values)
        self._reject(sizes > MAX_STRING_BYTES, lambda _: _too_long(name))
        if np.count_nonzero(sizes) < len(values) - values.null_count:
            return pc.if_else(sizes == 0, None, values)
        return values

    def _event_names(self, values: pa.Array) -> pa.Array:
        encoded = (values.fill_null("") if values.null_count else values).dictionary_encode()
        spellings, names, problems = encoded.dictionary.to_pylist(), [], {}
        for code, spelling in enumerate(spellings):
            try:
                names.append(event_name(spelling))
            except BadRecordError as error:
                names.append("")
                problems[code] = str(error)
        if problems:
            codes = encoded.indices.to_numpy()
            self._reject(np.isin(codes, list(problems)), lambda row: problems[codes[row]])
        return values if names == spellings else pa.array(names, pa.string()).take(encoded.indices)

    def _collection(self, name: str, values: pa.Array) -> pa.Array:
        sizes = lengths(values)
        if not sizes.any():
            return values
        limit = MAX_HOSTS if name == "hosts" else MAX_MAP_ENTRIES
        self._reject(
            sizes > limit, lambda row: f"{name} has {sizes[row]} entries: the limit is {limit}"
        )
        rows, *members = unnest(values)
        for member in members:
            if member.type == pa.string():
                for row in rows[lengths(member) > MAX_STRING_BYTES].tolist():
                    self.problems.setdefault(row, _too_long(f"a string in {name}"))
            else:
                for entry in np.flatnonzero(_not_amounts(member)).tolist():
                    problem = _not_an_amount(f"an entry of {name}", member[entry])
                    self.problems.setdefault(int(rows[entry]), problem)
        return values if name == "hosts" else without_repeated_keys(values, rows, members[0])

    def _reject(self, bad: Mask, reason: Callable[[int], str]) -> None:
        for row in np.flatnonzero(bad).tolist():
            self.problems.setdefault(row, reason(row))


def without_repeated_keys(maps: pa.Array, rows: np.ndarray, keys: pa.Array) -> pa.Array:
    """Avro can repeat a key, and the last value wins. Readers of Parquet refuse such a map."""
    if (rows[1:] != rows[:-1]).all():
        return maps
    pairs = np.sort(rows * len(keys) + keys.dictionary_encode().indices.to_numpy())
    if (pairs[1:] != pairs[:-1]).all():
        return maps
    return pa.array([dict(entries) for entries in maps.to_pylist()], maps.type)


def _not_amounts(values: pa.Array) -> Mask:
    numbers = with_any_for_null(values)
    return is_set(values) & ~((numbers >= 0) & (numbers < np.inf))


def _not_an_amount(name: str, value: pa.Scalar) -> str:
    return f"{name} is {value}: it must be finite and not negative"


def _too_long(name: str) -> str:
    return f"{name} is longer than the limit of {MAX_STRING_BYTES // 1024} KiB"
