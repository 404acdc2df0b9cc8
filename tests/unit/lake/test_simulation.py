"""The seeded simulation in short. `python -m tests.simulation` is the full one."""

from collections import Counter

import pytest

from tests.simulation.safeguards import WITHOUT
from tests.simulation.schedule import run_schedule
from tests.simulation.world import FAULTS


@pytest.mark.parametrize("first_seed", [0, 75])
def test_no_schedule_loses_or_doubles_a_row(first_seed):
    tally = Counter()
    for seed in range(first_seed, first_seed + 75):
        world = run_schedule(seed)
        assert not world.violations, f"seed {seed}"
        tally += world.tally
    assert all(tally[what] > 50 for what in (*FAULTS, "fenced", "merges"))
    assert all(tally[what] > 20 for what in ("corrections", "read mid-correction"))


def test_a_seed_decides_the_whole_schedule():
    first, again = run_schedule(7), run_schedule(7)
    assert (first.tally, first.objects) == (again.tally, again.objects)


def test_it_fails_without_the_check_for_a_newer_commit():
    with WITHOUT["newer-commit-check"]():
        violations = (text for seed in range(200) for text in run_schedule(seed).violations)
        assert "a glob has a row twice" in violations


@pytest.mark.parametrize("safeguard", ["upload-check", "copy-check"])
def test_it_fails_where_a_write_is_taken_at_its_word(safeguard):
    with WITHOUT[safeguard]():
        violations = (text for seed in range(200) for text in run_schedule(seed).violations)
        assert any("missing" in text or "not there" in text for text in violations)


@pytest.mark.parametrize(
    ("safeguard", "violation"),
    [
        ("removal-first", "a glob has a row twice"),
        ("source-removal-in-corrections", "a removed row has come back"),
        ("pending-intents", "the reader"),
    ],
)
def test_it_fails_without_a_safeguard_of_corrections(safeguard, violation):
    with WITHOUT[safeguard]():
        violations = (text for seed in range(200) for text in run_schedule(seed).violations)
        assert any(violation in text for text in violations)
