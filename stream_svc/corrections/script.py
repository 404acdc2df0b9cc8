"""Turns all that was sent about some jobs into the events that the engine is to be given."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.columnar.arrays import UNKNOWN, Ints, Keys, Mask, as_ints, as_mask, concat
from stream_svc.columnar.hashing import digests
from stream_svc.columnar.segments import among, distinct
from stream_svc.corrections.ordering import in_order, origins
from stream_svc.corrections.retellings import MARKS, RULES, Rule
from stream_svc.corrections.reuses import may_be_reused, with_first_sightings, with_lives_apart
from stream_svc.corrections.twins import without_twins
from stream_svc.engine.identity import identify, job_keys
from stream_svc.engine.reorder_buffer import application_order
from stream_svc.model.tables import EVENT


class Script(NamedTuple):
    kept: Ints
    """The rows that are no duplicates, in order."""
    events: pa.RecordBatch
    """Those to apply. `row` says which each stands for, and is null if for none."""
    is_as_sent: Mask
    """For each of `events`."""
    retold_jobs: Keys
    """Those of which a rule has changed something."""


def script_of(sent: pa.RecordBatch, *, after_expiry: bool = False) -> Script:
    identity = identify(sent)
    kept = in_order(sent, identity)
    events = plain = (
        sent.take(kept)
        .append_column("job_key", pa.array(identity.job_key[kept]))
        .append_column("row", pa.array(kept))
    )
    for rule, jobs in _rules_for(sent, identity.job_key).items():
        events = _retold(events, rule, jobs)
    events = with_lives_apart(without_twins(events))
    if after_expiry:
        events = with_first_sightings(events)
    if events is plain:
        return Script(kept, events, np.ones(len(kept), np.bool_), np.empty(0, np.uint64))
    row = as_ints(events["row"])
    is_as_sent = (row != UNKNOWN) & (
        digests(sent, EVENT.names)[row] == digests(events, EVENT.names)
    )
    is_changed = np.zeros(len(sent), np.bool_)
    is_changed[kept] = True
    is_changed[row[is_as_sent]] = False
    added = events["job_key"].to_numpy()[~is_as_sent]
    return Script(
        kept, events, is_as_sent, distinct(np.append(identity.job_key[is_changed], added))
    )


def split_off_retold(sent: pa.RecordBatch) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    """The events of the jobs that an engine can take as they are, in order; and the others."""
    has_rules = _rules_for(sent, np.zeros(len(sent), np.uint64))
    if not (
        has_rules or len(distinct(origins(sent))) > 1 or len(may_be_reused(sent, job_keys(sent)))
    ):
        return sent, sent[:0]
    script = script_of(sent)
    is_retold = among(identify(sent).job_key, script.retold_jobs)
    is_duplicate = np.ones(len(sent), np.bool_)
    is_duplicate[script.kept] = False
    applied = as_ints(script.events["row"])[script.is_as_sent]
    rows = np.append(applied, np.flatnonzero(is_duplicate))
    return sent.take(rows[~is_retold[rows]]), sent.filter(is_retold)


def _rules_for(events: pa.RecordBatch, jobs: Keys) -> dict[Rule, Keys]:
    """Each rule that applies, once, with its jobs."""
    formats, found = events["source_format"], dict[Rule, Keys]()
    present = set(formats.unique().to_pylist())
    may_be_marked = None in present and events["event_id"].null_count < len(events)
    for name, rule in sorted(RULES.items()):
        if name in present or (may_be_marked and name in MARKS):
            is_marked = name in MARKS and pc.starts_with(events["event_id"], MARKS[name])
            is_its = pc.coalesce(pc.equal(formats, name), is_marked, False)
            if len(own := jobs[as_mask(is_its)]):
                found[rule] = distinct(np.append(found.get(rule, own[:0]), own))
    return found


def _retold(events: pa.RecordBatch, rule: Rule, jobs: Keys) -> pa.RecordBatch:
    is_concerned = among(events["job_key"].to_numpy(), jobs)
    given = events if is_concerned.all() else events.filter(is_concerned)
    if (retold := rule(given)) is given:
        return events
    events = concat([events.filter(~is_concerned), retold])
    return events.take(application_order(as_ints(events["time"]), identify(events)))
