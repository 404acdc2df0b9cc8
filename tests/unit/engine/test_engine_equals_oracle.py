"""The columnar engine gives the oracle's rows, however its input is cut up or restarted."""

import random
from unittest.mock import patch

import hypothesis
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_svc.model.lifecycle import EVENT_OF_MARK, EVENTS, MARKS
from tests.support.engine import Driver, admit_together, apply_together
from tests.support.events import event
from tests.support.oracle import SECOND, Oracle
from tests.support.rows import CASES, JOB_TABLES, assert_case, in_any_order

OPTIONAL_FIELDS = {
    "event_id": ["a", "b"],
    "queue": ["q", "gpu"],
    "owner": ["alice", "bob"],
    "cpu": [0.1, 4.0],
    "gpu": [0.0, 1.0],
    "gpu_type": ["a100", "t4"],
    "billing_units": [0.0, 2.5],
    "num_nodes": [1, 2],
    "eligible_at": [7, 400_000, 3_000_000],
    "labels": [{"a": "1"}, {"a": "2", "b": ""}, {"c": "3"}, {"native_state": "NF"}],
    "node": ["n1", "n2"],
    "hosts": [["n1"], ["n1", "n2"]],
    "worker": ["w1", "w2"],
    "exit_code": [-1, 0, 3],
    "reason": ["oom", "resized"],
    "cpu_seconds_used": [0.0, 0.7, 90.0],
    "memory_used_bytes": [0, 3560026112, 2**60 + 1],
    "gflops": [0.1, 4.98561, 9.3],
    "interval_seconds": [0.0, 0.3, 600.0],
    "counters": [{"x": 0.1}, {"y": 0.2, "x": 0.7}],
}
USUAL_NEXT = {
    None: ["submitted", "submitted", "running"],
    "submitted": ["leased", "running", "held", "cancelled"],
    "leased": ["starting", "running", "requeued"],
    "starting": ["running", "failed"],
    "running": ["usage", "usage", "suspended", "preempted", "succeeded", "failed"],
    "usage": ["usage", "requeued", "succeeded"],
    "suspended": ["resumed", "cancelled"],
    "resumed": ["usage", "held", "succeeded"],
    "held": ["released"],
    "released": ["running"],
    "preempted": ["leased", "running"],
    "requeued": ["running", "submitted"],
}
SETTINGS = st.fixed_dictionaries(
    {
        "window": st.sampled_from([0, 3, 10, 1000]),
        "dedup": st.sampled_from([0, 6, 40, 10**6]),
        "lost_after": st.sampled_from([5, 30, 10**6, 10**6]),
    }
)


def random_arrivals(rng, count, jobs, chaos, snapshots=0):
    """(event, stamp) pairs: plausible lives, with `chaos` as the odds of each kind of oddity."""
    arrivals, last, time, stamp = [], {}, 100, 100
    for _ in range(count):
        stamp += rng.choice([0, 0, 1, 2]) + (rng.random() < chaos / 3) * rng.randrange(50)
        time += rng.choice([0, 0, 1, 333_333])
        if arrivals and rng.random() < chaos:
            arrivals.append((rng.choice(arrivals[-6:])[0], stamp))
            continue
        ids = (rng.choice("cccd"), str(rng.randrange(jobs)), rng.choice([None] * 4 + ["t", "u"]))
        usual = USUAL_NEXT.get(last.get(ids), ["submitted"])
        last[ids] = rng.choice(list(EVENTS) if rng.random() < chaos else usual)
        event = {"cluster": ids[0], "job_id": ids[1], "event": last[ids]}
        event["time"] = rng.randrange(1, time + 2) if rng.random() < chaos else time
        event |= {"task_id": ids[2]} if ids[2] else {}
        event |= {k: rng.choice(v) for k, v in OPTIONAL_FIELDS.items() if rng.random() < 0.25}
        if rng.random() < snapshots:
            mark = rng.choice([*MARKS, "queued", "running", "running", "started_at"])
            event |= {"from_snapshot": mark, "event": EVENT_OF_MARK[MARKS[mark]].name.lower()}
            if mark == "ended":
                event.pop("node", None)
        arrivals.append((event, stamp - (rng.random() < chaos) * rng.randrange(15)))
    return arrivals


@st.composite
def histories(draw, snapshots=(0,)):
    return random_arrivals(
        random.Random(draw(st.integers(0, 2**32))),
        count=draw(st.integers(1, 120)),
        jobs=draw(st.sampled_from([1, 2, 12])),
        chaos=draw(st.sampled_from([0, 0.05, 0.3])),
        snapshots=draw(st.sampled_from(snapshots)),
    )


def run_oracle(arrivals, **settings):
    oracle = Oracle(**settings)
    for arrival in arrivals:
        oracle.arrive(*arrival)
    oracle.finish()
    return oracle


def run_engine(arrivals, cuts, **settings):
    """`cuts` says what happens after each batch, by the position at which it ends."""
    driver, start = Driver(**settings), 0
    for end, action in [*sorted(cuts.items()), (len(arrivals), "buffer")]:
        if batch := arrivals[start:end]:
            driver.admit(*map(list, zip(*batch, strict=True)))
        start = end
        if "apply" in action:
            driver.apply()
        if "save" in action:
            driver.save(everything=False)
        if "restart" in action:
            driver.restart(everything="snapshot" in action)
    driver.finish()
    return driver


def assert_same_rows(driver, oracle):
    for table in JOB_TABLES:
        assert in_any_order(driver.tables[table]) == in_any_order(oracle.tables[table]), table


ACTIONS = ["buffer", "apply", "apply save", "restart", "apply restart", "apply restart snapshot"]
CUTS = st.dictionaries(st.integers(0, 120), st.sampled_from(ACTIONS), max_size=12)


@given(histories(snapshots=(0, 0.3, 1)), CUTS, SETTINGS, st.sampled_from([2**25, 2**25, 300]))
def test_any_batch_split_and_any_restart_give_the_oracles_rows(
    arrivals, cuts, settings, fold_bytes
):
    with patch("stream_svc.engine.batch.MOST_CARRIED_BYTES", fold_bytes):
        oracle, driver = run_oracle(arrivals, **settings), run_engine(arrivals, cuts, **settings)
    assert_same_rows(driver, oracle)
    assert driver.duplicates == oracle.duplicates
    assert driver.engine.state.open_count == sum(job.is_open for job in oracle.jobs.values())


@given(histories(), CUTS, st.randoms(use_true_random=True))
def test_duplicates_and_disorder_within_the_window_change_nothing(arrivals, cuts, rng):
    # Distinct times, because equal ones apply in the order of arrival.
    events = [event | {"time": 10 + 10 * at} for at, (event, _) in enumerate(arrivals)]
    sent = events + rng.choices(events, k=len(events) // 3)
    delayed = sorted(((e, e["time"] + rng.randrange(50)) for e in sent), key=lambda pair: pair[1])
    tidy = run_oracle([(event, event["time"]) for event in events], window=50)
    driver = run_engine(delayed, cuts, window=50)
    assert_same_rows(driver, tidy)
    assert driver.duplicates == len(sent) - len(events)


@pytest.mark.parametrize("seed", range(3))
def test_a_long_history_in_many_batches_gives_the_oracles_rows(seed):
    rng = random.Random(seed)
    arrivals = random_arrivals(rng, count=6000, jobs=400, chaos=0.03, snapshots=seed / 10)
    cuts = {rng.randrange(6000): rng.choice(["apply"] * 20 + ACTIONS) for _ in range(120)}
    settings = {"window": 10, "dedup": 500, "lost_after": 1500}
    with patch("stream_svc.engine.state.packing.SMALLEST_PACKED", [1, 60, 10**6][seed]):
        driver = run_engine(arrivals, cuts, **settings)
    assert_same_rows(driver, run_oracle(arrivals, **settings))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_oracle_itself_passes_the_lifecycle_cases(case):
    oracle = Oracle.of_one_arrival([e | {"time": e["time"] * SECOND} for e in case["events"]])
    assert_case(case, oracle.tables.get)


@hypothesis.settings(max_examples=hypothesis.settings().max_examples // 4)
@given(
    st.lists(histories(snapshots=(0, 0.3)), min_size=2, max_size=4),
    st.randoms(use_true_random=True),
    SETTINGS,
    st.sampled_from([2**25, 300]),
)
def test_streams_that_share_their_batches_each_get_the_oracles_rows(
    streams, rng, settings, fold_bytes
):
    """They have the same job ids, and clocks that differ."""
    drivers = [Driver(**settings) for _ in streams]
    left = dict(zip(drivers, streams, strict=True))
    with patch("stream_svc.engine.batch.MOST_CARRIED_BYTES", fold_bytes):
        while any(left.values()):
            counts = {driver: rng.choice([0, 1, 5, 40]) for driver in drivers}
            admit_together({driver: left[driver][:count] for driver, count in counts.items()})
            left = {driver: left[driver][count:] for driver, count in counts.items()}
            apply_together(rng.sample(drivers, rng.randint(1, len(drivers))))
            if rng.random() < 0.4:
                rng.choice(drivers).restart(everything=rng.random() < 0.3)
        for driver, arrivals in zip(drivers, streams, strict=True):
            driver.finish()
            assert_same_rows(driver, oracle := run_oracle(arrivals, **settings))
            assert driver.duplicates == oracle.duplicates


def test_a_stream_stores_no_name_from_one_that_it_shared_a_batch_with():
    ours, theirs = Driver(), Driver()
    admit_together(
        {
            driver: [
                (event("running", 1, owner=owner), 0),
                (event("held", 2, "2", owner=owner, labels={"user": owner}), 9 * SECOND),
            ]
            for driver, owner in ((ours, "alice"), (theirs, "bob"))
        }
    )
    apply_together([ours, theirs])
    saved = ours.save(everything=False)
    stored = b"".join(batch.serialize().to_pybytes() for batch in (*saved.jobs, *saved.held))
    assert b"alice" in stored
    assert b"bob" not in stored
