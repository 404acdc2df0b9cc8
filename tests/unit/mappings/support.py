"""The jobs and runs that a shipped mapping makes of some records."""

from functools import cache

from stream_svc.files.mappings import text_of
from tests.support.engine import Driver
from tests.support.mappings import decoded, decoder_for, events_of
from tests.support.oracle import SECOND


@cache
def shipped(name):
    decoder = decoder_for(text_of(name))
    assert not decoder.doubts
    return decoder


def applied(name, records, *, live=False):
    """Live, the records come two hours apart, so that none is remembered as a duplicate."""
    found, driver = decoded(shipped(name), records), Driver()
    assert not found.rejects
    arrivals = {}
    for position, event in zip(found.positions.tolist(), events_of(found), strict=True):
        arrivals.setdefault(position * live, []).append(event)
    for position, events in arrivals.items():
        driver.send(position * 7200 * SECOND, *events)
    return driver


def columns(driver, table, *names):
    return sorted((tuple(map(row.get, names)) for row in driver.tables[table]), key=str)
