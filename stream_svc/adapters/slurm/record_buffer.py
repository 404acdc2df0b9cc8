"""Holds records until a flush, when all those of each id are at hand."""

import json
from collections import deque
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.adapters.kit.base import Options, Remarks, Translated
from stream_svc.adapters.kit.local_time import LocalTimes
from stream_svc.adapters.slurm.identity import with_a_record_for_each_element
from stream_svc.adapters.slurm.records import RECORD, Origin, parse_records
from stream_svc.adapters.slurm.sacct import Block, SacctReader
from stream_svc.adapters.slurm.text_columns import Row, TextColumns
from stream_svc.columnar.arrays import Mask, as_ints, as_mask, batch_of, is_set
from stream_svc.model.array_ranges import MAX_ELEMENTS_AT_ONCE
from stream_svc.model.event import Reject
from stream_svc.model.tables import INT

SEVERAL_CLUSTERS = (
    "the records name several clusters, whose job ids can be equal, and --cluster makes one of "
    "them; leave it out to keep them apart"
)
_BLOCK_ROWS = 10_000
_OF_A_STEP = ["cluster", "job_id", "start", "memory_used_bytes", "cpu_seconds_used"]


class RecordBuffer:
    def __init__(self, options: Options, remarks: Remarks) -> None:
        self._cluster, self._local = options.cluster, LocalTimes(options, remarks)
        self._remarks = remarks
        self._clusters_named: set[str] = set()
        self._elements = 0
        self.counts_stray_steps = True
        self.records: deque[pa.RecordBatch] = deque()
        self.steps: list[pa.RecordBatch] = []
        self.sources: dict[str, int] = {}
        """Each one's number in the column `source`."""
        self.may_have_reruns = False
        """Whether a row reads like an end, though its job may well be in the queue again."""
        self._rows: dict[tuple[str, Origin], list[tuple[int, Row]]] = {}

    def add_row(self, source: str, origin: Origin, line: int, row: Row) -> Iterator[Translated]:
        """Rows are parsed many at a time, so a reject may come out of a later call."""
        rows = self._rows.setdefault((source, origin), [])
        rows.append((line, row))
        self.may_have_reruns |= row["State"] in ("NODE_FAIL", "BOOT_FAIL", "PREEMPTED")
        if len(rows) >= _BLOCK_ROWS:
            yield from self.parse_rows()

    def parse_rows(self) -> Iterator[Translated]:
        waiting, self._rows = self._rows, {}
        for (source, origin), rows in waiting.items():
            texts = TextColumns.of_rows([row for _, row in rows])
            yield from self.add_block(source, origin, Block(texts, [at for at, _ in rows], None))

    def add_table(
        self, source: str, reader: SacctReader, *, only_ended: bool = False
    ) -> Iterator[Translated]:
        """Add sacct's rows, and yield the rejects."""
        self.counts_stray_steps &= not only_ended
        for found in reader.read():
            if isinstance(found, Block):
                yield from self.add_block(source, Origin.SACCT, found, only_ended=only_ended)
            else:
                yield found

    def add_block(
        self,
        source: str,
        origin: Origin,
        block: Block,
        events: list[str | None] | None = None,
        *,
        only_ended: bool = False,
    ) -> Iterator[Translated]:
        """Add rows, and yield the rejects.

        `events` replace those of the rows' states, where they are not None.
        """
        texts = block.texts
        columns, is_step = parse_records(texts, self._cluster, self._local)
        if events:
            columns["event"] = pc.coalesce(pa.array(events, pa.string()), columns["event"])
        number = self.sources.setdefault(source, len(self.sources))
        columns |= {
            "line": np.array(block.lines, np.int64),
            "origin": pa.repeat(pa.scalar(origin.value, INT), texts.size),
            "source": pa.repeat(pa.scalar(number, INT), texts.size),
        }
        records, is_good = batch_of(RECORD, columns), np.ones(texts.size, np.bool_)
        is_range = as_mask(pc.match_substring(records["job_id"], "["))
        self._limit_elements(texts, records, is_range)
        is_good[list(texts.problems)] = False
        self._remarks.warnings.update(texts.all_warnings())
        is_job = is_good & ~is_step & (is_set(records["end"]) | (not only_ended))
        if is_good.any():
            self._remarks.understood.add(source)
        if self._cluster and len(self._clusters_named) < 2:
            names = texts["Cluster"].filter(is_job).unique().to_pylist()
            self._clusters_named.update(filter(None, names))
            if len(self._clusters_named) > 1:
                self._remarks.warnings[SEVERAL_CLUSTERS] = 1
        if (is_one := is_job & ~is_range).any():
            self.records.append(records if is_one.all() else records.filter(is_one))
        if (is_job & is_range).any():
            self.records.append(with_a_record_for_each_element(records.filter(is_job & is_range)))
        if (is_good & is_step).any():
            steps = records.select(_OF_A_STEP).append_column("step", columns["step"])
            self.steps.append(steps.filter(is_good & is_step))
        for row, reason in sorted(texts.problems.items()):
            yield Translated(source, block.lines[row], Reject(reason, _payload(block, row)))

    def _limit_elements(self, texts: TextColumns, records: pa.RecordBatch, is_range: Mask) -> None:
        totals = self._elements + np.cumsum(as_ints(records["elements"]) * is_range)
        self._elements = int(totals.max(initial=self._elements))
        complaint = (
            f"takes one call's ranges past the limit of {MAX_ELEMENTS_AT_ONCE:,} elements; "
            "export JobIDRaw too"
        )
        texts.refuse(is_range & (totals > MAX_ELEMENTS_AT_ONCE), "JobID", complaint)


def _payload(block: Block, row: int) -> bytes:
    if block.payloads is not None:
        return bytes(block.payloads[row].as_buffer()).rstrip(b"\r\n")
    fields = {name: column[row].as_py() for name, column in block.texts.columns.items()}
    return json.dumps({name: value for name, value in fields.items() if value}).encode()
