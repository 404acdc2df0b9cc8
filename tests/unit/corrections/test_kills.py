"""A few of the kills. `python -m tests.simulation.kills` has them all."""

import pytest

from tests.simulation.kills import COMMANDS, kill_everywhere


@pytest.mark.parametrize("command", COMMANDS)
async def test_a_killed_correction_is_whole_or_not_begun_and_a_second_call_finishes_it(command):
    assert await kill_everywhere(command, every=14) >= 2
