"""The rows and the state that one import of all their events would give some jobs."""

import numpy as np
import pyarrow as pa

from stream_svc.columnar.arrays import UNKNOWN, Ints, Keys, as_ints, concat, take, with_column
from stream_svc.corrections.anonymity import are_anonymised, sent_with_an_owner
from stream_svc.corrections.script import script_of
from stream_svc.engine.engine import Engine
from stream_svc.engine.outputs import BatchResult
from stream_svc.engine.rules import Rules
from stream_svc.engine.view import StateView
from stream_svc.lake.format import Thresholds
from stream_svc.model.tables import EVENTS, Table

FOR_EVER = 2**61
_DERIVED = ("state", "previous_event", "seconds_since_last_event", "num_runs", "run_index")
_SAY_WHAT_WAS_SENT = ("sent_fields", "sent_labels")


class Replay:
    def __init__(
        self, sent: pa.RecordBatch, thresholds: tuple[Thresholds, Thresholds], *, after_expiry: bool
    ) -> None:
        """`sent` has the columns of `events`, and nothing that was filled in."""
        self._sent, self._script = sent, script_of(sent, after_expiry=after_expiry)
        self._engine = Engine(Rules(1, FOR_EVER, FOR_EVER, *thresholds))
        self.results: list[BatchResult] = []
        """In their `events`, `source_offset` is the place in the script."""
        events, places = self._script.events, np.arange(len(self._script.events))
        if len(events):
            numbered = with_column(events, "source_offset", pa.array(places))
            self._engine.admit(numbered.drop_columns(["job_key", "row"]), places * 0, places)
        while waiting := len(self._engine.reorder_buffer):
            self.results += self._engine.apply(at_least=waiting)

    @property
    def kept(self) -> Ints:
        """For each row of `events`, its row in what was sent."""
        return self._script.kept

    @property
    def state(self) -> StateView:
        return self._engine.state

    def lose(self, keys: Keys) -> None:
        self.results += self._engine.lose(keys)

    def sent_rows(self, result: BatchResult) -> Ints:
        """For each of a result's events, its row in what was sent. UNKNOWN if a rule added it."""
        places: Ints = result.rows[EVENTS.name]["source_offset"]
        return as_ints(self._script.events["row"]).take(places)

    def rows(self, table: Table) -> pa.RecordBatch:
        frames = (result.rows[table.name] for result in self.results)
        batches = [frame.as_batch().cast(table.schema) for frame in frames if len(frame)]
        rows = concat(batches or [pa.RecordBatch.from_pylist([], table.schema)])
        return self._events(rows) if table is EVENTS else rows

    def _events(self, shown: pa.RecordBatch) -> pa.RecordBatch:
        """One for each event that was kept. If it was retold, it shows only what was sent."""
        place = as_ints(shown["source_offset"])
        row, is_as_sent = as_ints(self._script.events["row"])[place], self._script.is_as_sent[place]
        shown_at = np.full(len(self._sent) + 1, UNKNOWN)  # the last is for those that were added
        shown_at[row] = np.arange(len(row))
        shown_at = shown_at[self.kept]
        is_plain = np.append(is_as_sent, False)[shown_at]
        if len(others := np.flatnonzero(~is_plain)):
            retold = self._as_sent(self.kept[others], shown, shown_at[others])
            shown_at[others] = len(shown) + np.arange(len(others))
            shown = concat([shown, retold])
        offsets = self._sent["source_offset"].take(self.kept)
        events = with_column(shown.take(shown_at), "source_offset", offsets)
        return sent_with_an_owner(events, are_anonymised(self._sent)[self.kept])

    def _as_sent(self, rows: Ints, shown: pa.RecordBatch, shown_at: Ints) -> pa.RecordBatch:
        events = self._sent.take(rows)
        for name in _DERIVED:
            events = with_column(events, name, take(shown[name], shown_at))
        for name in _SAY_WHAT_WAS_SENT:
            events = with_column(events, name, pa.nulls(len(rows), events[name].type))
        late = take(shown["late"], shown_at).fill_null(True)
        return with_column(events, "late", late).cast(EVENTS.schema)
