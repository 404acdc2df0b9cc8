"""The quick way to read wall-clock times gives what the plain one does."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from stream_svc.adapters.kit.base import Options, Remarks
from stream_svc.adapters.kit.local_time import LocalTimes


@pytest.mark.parametrize(
    ("zone", "eve"),
    [
        ("Europe/Berlin", "2026-03-28"),
        ("Europe/Berlin", "2026-10-24"),
        ("Australia/Lord_Howe", "2026-04-04"),
        ("America/St_Johns", "2010-03-13"),  # at one minute past midnight
        ("America/St_Johns", "2010-11-06"),
    ],
)
def test_each_minute_around_a_change_of_clocks(zone, eve):
    local = LocalTimes(Options(zone=ZoneInfo(zone)), Remarks())
    for minute in range(2 * 24 * 60):
        wall = datetime.fromisoformat(eve) + timedelta(minutes=minute, seconds=7)
        assert [seconds * 10**6 for seconds in local.readings_in_seconds(wall)] == [
            *local.readings(wall)
        ]
