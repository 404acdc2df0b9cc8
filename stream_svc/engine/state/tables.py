"""What the engine keeps between batches. These schemas are part of the lake's stored format."""

import numpy as np
import pyarrow as pa

from stream_svc.columnar.arrays import Ints, Keys, Mask, pick, stable_order
from stream_svc.columnar.segments import Segments, among, distinct, equal_pairs
from stream_svc.engine.rules import IS_OPEN
from stream_svc.engine.state.blocks import Block
from stream_svc.engine.state.keyed_rows import KeyedRows
from stream_svc.model.event import CARRIED, OF_THE_RUN
from stream_svc.model.frame import Frame
from stream_svc.model.lifecycle import Mark
from stream_svc.model.tables import DOUBLE, EVENT, EVENTS, INT, LONG, TIMESTAMP

KEY, CODE = pa.uint64(), pa.int8()
SOURCE_COLUMNS = ("source", "source_partition", "source_offset", "import_id", "source_format")
IDENTITY_COLUMNS = ("job_key", "key", "event_key", "step", "mark")
"""The columns of an `Identity`. In stored names, `step` is the number of an `EventType`."""
QUARTILES = (25, 50, 75)

BUFFERED = pa.schema(
    [
        *EVENT,
        *(EVENTS.schema.field(name) for name in SOURCE_COLUMNS),
        *zip(IDENTITY_COLUMNS, (KEY, KEY, KEY, CODE, CODE), strict=True),
        ("stamp", LONG),  # its own Kafka timestamp
        ("arrival", LONG),  # the arrival clock when it came
    ]
)
"""An event in the reorder buffer."""

_DEDUP_ROW = pa.schema([("key", KEY), ("heard_at", LONG)])

JOB = pa.schema(
    [
        ("key", KEY),
        ("job_key", KEY),
        ("heard_at", LONG),  # the arrival of its latest event; once ended, of its ending
        ("state", CODE),
        ("last_step", CODE),
        ("last_time", TIMESTAMP),
        ("last_mark", CODE),
        ("seen_at", TIMESTAMP),  # the time of its newest snapshot
        ("last_event_key", KEY),
        ("last_usage_key", KEY),
        *(EVENT.field(name) for name in ("cluster", "job_id", "task_id", *CARRIED, *OF_THE_RUN)),
        ("submitted_at", TIMESTAMP),
        ("started_at", TIMESTAMP),
        ("start_eligible_at", TIMESTAMP),  # `eligible_at` as it was for the first start
        ("num_runs", INT),
        # Doubles hold these exactly, up to 285 years.
        *((f"{state}_micros", DOUBLE) for state in ("queued", "held", "suspended", "run")),
        *((name, DOUBLE) for name in ("cpu_hours", "gpu_hours", "cpu_seconds_used")),
        ("peak_memory_bytes", LONG),
        *((name, DOUBLE) for name in ("gflops_weighted", "gflops_weight")),
        *((f"{kind}_samples", DOUBLE) for kind in ("flops", "mem")),
        *((f"{kind}_below_{q}", DOUBLE) for kind in ("flops", "mem") for q in QUARTILES),
        EVENT.field("counters"),
        # The open run. All are null if there is none.
        ("open_leased_at", TIMESTAMP),
        ("open_started_at", TIMESTAMP),
        ("open_run_micros", DOUBLE),
        ("open_suspended_micros", DOUBLE),
        ("open_cpu_seconds_used", DOUBLE),
        ("open_peak_memory_bytes", LONG),
    ]
)
"""A job or a task, open or recently ended."""

# Late events show an ended job's fields, and a job set that is declared late counts it.
_KEPT_ONCE_ENDED = (
    *("key", "job_key", "heard_at", "state", "last_step", "last_time", "last_mark", "seen_at"),
    *("cluster", "job_id", "task_id", *CARRIED, "num_runs", "run_micros"),
)


class DedupIndex(KeyedRows):
    """When each recent event last arrived."""

    def __init__(self) -> None:
        super().__init__(_DEDUP_ROW)

    def remember(self, event_keys: Keys, arrivals: Ints, window: int) -> Mask:
        """Remember these events, and mark those that repeat one from within the window."""
        order = stable_order(event_keys)
        equals = Segments.of_equal(event_keys[order])
        keys, arrivals = event_keys[order[equals.first]], arrivals[order]
        found = self.find(keys)
        earlier = equals.previous(arrivals)
        earlier[equals.first] = pick(found.rows["heard_at"], found.row_of_key)
        self.put(Frame(_DEDUP_ROW, {"key": keys, "heard_at": arrivals[equals.last]}), found)
        repeats = np.empty(len(order), np.bool_)
        repeats[order] = (earlier >= 0) & (arrivals - earlier <= window)
        return repeats


class JobTable(KeyedRows):
    """Open and recently ended jobs and tasks, and rows of no state, which cancel stored ones."""

    def __init__(self) -> None:
        super().__init__(JOB)

    def open_tasks_of(self, job_keys: Keys) -> Keys:
        job_keys = distinct(job_keys)
        keys = [np.empty(0, np.uint64)]
        for block in self.blocks:
            if block.is_open and len(block.child_rows):
                parents = block.child_parents
                if len(parents) < len(job_keys):
                    places = np.flatnonzero(among(parents, job_keys))
                else:
                    _, places = equal_pairs(job_keys, parents)
                rows = block.child_rows[places]
                keys.append(block.column("key")[rows[block.alive[rows]]])
        return np.concatenate(keys)

    def silent_since(self, heard_by: int) -> Keys:
        """The open jobs and tasks last heard no later than that, the longest silent first."""
        pieces = []
        for block in self.blocks:
            if block.is_open and block.oldest <= heard_by:
                rows = np.flatnonzero(block.alive & (block.column("heard_at") <= heard_by))
                key = block.column("key")[rows]
                is_job = key == block.column("job_key")[rows]
                pieces.append((key, block.column("heard_at")[rows], is_job))
        if not pieces:
            return np.empty(0, np.uint64)
        keys, heard, is_job = (np.concatenate(part) for part in zip(*pieces, strict=True))
        ordered: Keys = keys[np.lexsort((keys, is_job, heard))]
        return ordered

    def forget(self, heard_before: int, snapshots_before: int) -> None:
        """Drop ended jobs. The second time is for those that a snapshot ended."""

        def is_spared(block: Block) -> Mask:
            marks = block.take(np.arange(len(block)), ["last_mark"])["last_mark"]
            spared: Mask = (marks > Mark.NONE) & (block.column("heard_at") >= snapshots_before)
            return spared

        self.drop(heard_before, is_spared)

    def _split(self, rows: Frame) -> list[Frame]:
        """Ended rows are seldom replaced, so apart from the open ones they are seldom rewritten."""
        is_open = IS_OPEN.take(rows["state"])
        ended = rows.select(_KEPT_ONCE_ENDED).take(np.flatnonzero(~is_open))
        return [rows.take(np.flatnonzero(is_open)), ended]
