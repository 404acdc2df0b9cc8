"""Many times at once: the usual forms by column, and the rest as `times` reads them."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.codecs.times import TimeReader
from stream_svc.columnar.arrays import UNKNOWN, Ints, Mask, as_ints
from stream_svc.model.event import MAX_TIME_MICROS

_RFC_3339 = r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,6})?(?:Z|[+-]\d\d:\d\d)$"


def micros_of_each(reader: TimeReader, values: list[int | float | str | None]) -> tuple[Ints, Mask]:
    """UNKNOWN for None and for what is no time, and a mask of the latter."""
    micros, is_bad = np.full(len(values), UNKNOWN), np.zeros(len(values), np.bool_)
    if values.count(None) == len(values):
        return micros, is_bad
    with suppress(pa.ArrowException, OverflowError):  # mixed types, or a day that is none
        micros = _usual_forms(pa.array(values))
    for row in np.flatnonzero((micros < 0) | (micros > MAX_TIME_MICROS)).tolist():
        try:
            micros[row] = UNKNOWN if values[row] is None else reader.micros(values[row])
        except ValueError:
            micros[row], is_bad[row] = UNKNOWN, True
    return micros, is_bad


def _usual_forms(values: pa.Array) -> Ints:
    """Whole numbers and RFC 3339, by column. Any other value gives a negative number."""
    if values.type == pa.int64():
        numbers = as_ints(values)
        units = [numbers < 0, numbers < 10**11, numbers < 10**14, numbers < 10**17]
        return np.select(
            units, [UNKNOWN, numbers * 10**6, numbers * 1000, numbers], numbers // 1000
        )
    if values.type != pa.string():
        return np.full(len(values), UNKNOWN)
    usual = pc.if_else(pc.match_substring_regex(values, _RFC_3339), values, None)
    return as_ints(usual.cast(pa.timestamp("us", "UTC"))).copy()
