"""Changes to job state that come from outside a stream: from a correction of the lake.

An amendment names the row that it replaces. If the stream has moved that job on since, the
amendment does not fit, and the next repair looks at the job again.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from stream_svc.columnar.arrays import UNKNOWN, Keys, as_ints, empty_batch, pick
from stream_svc.engine.rules import IS_ENDED, IS_OPEN
from stream_svc.engine.state.blocks import Block, look_up
from stream_svc.engine.state.tables import CODE, JOB, KEY
from stream_svc.model.frame import Frame
from stream_svc.model.lifecycle import State
from stream_svc.model.tables import TIMESTAMP, conformed

AMENDMENT = pa.schema([*JOB, ("was_state", CODE), ("was_time", TIMESTAMP)])
"""The new row, and the `state` and `last_time` of the old. `heard_at` is when it was made."""
NO_JOBS = Frame.of(empty_batch(JOB))


def cancelling(keys: Keys, job_keys: Keys) -> pa.RecordBatch:
    """Rows of no state, which make a stream forget these jobs and tasks."""
    zeros = {
        f.name: pa.repeat(pa.scalar(0, f.type), len(keys)) for f in JOB if f.type in (KEY, CODE)
    }
    return conformed(pa.record_batch(zeros | {"key": keys, "job_key": job_keys}), JOB)


def fitting(amendments: pa.RecordBatch, blocks: Iterable[Block], clock: int) -> Frame:
    """The new rows of those that fit the state, in the order of their keys."""
    keys, place = np.unique(amendments["key"].to_numpy(), return_inverse=True)
    found = look_up(blocks, keys, NO_JOBS)
    row, was_state = found.row_of_key[place], as_ints(amendments["was_state"])
    state = pick(found.rows["state"], row, State.UNKNOWN)
    is_unmoved = (state == was_state) & (
        pick(found.rows["last_time"], row) == as_ints(amendments["was_time"])
    )
    fits = np.flatnonzero(is_unmoved | ((state == State.UNKNOWN) & ~IS_OPEN[was_state]))
    chosen = fits[np.unique(place[fits], return_index=True)[1]]
    rows = Frame.of(conformed(amendments, JOB).take(chosen))
    # A stream that is behind must remember an ending until it has read what was sent before.
    made_at, now = rows["heard_at"], rows["heard_at"] if clock == UNKNOWN else clock
    heard_at = np.where(IS_ENDED[rows["state"]], np.maximum(made_at, now), now)
    return Frame(JOB, rows.columns | {"heard_at": heard_at})
