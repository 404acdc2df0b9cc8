"""The captures in JSON, written again as HTCondor writes XML."""

import json
from xml.sax.saxutils import escape

import pytest

from stream_svc.codecs.json_split import split_json
from tests.support.scheduler_files import (
    Feed,
    assert_any_cut_gives_the_same,
    assert_survives_damage,
)
from tests.unit.adapters.htcondor.support import capture

PROLOG = b'<?xml version="1.0"?>\n<!DOCTYPE classads SYSTEM "classads.dtd">\n<classads>\n'


def xml(value, indent=""):
    match value:
        case dict():
            inner = indent + "    "
            lines = (f'{inner}<a n="{name}">{xml(v, inner)}</a>\n' for name, v in value.items())
            return f"<c>\n{''.join(lines)}{indent}</c>"
        case list():
            return f"<l>{''.join(xml(one, indent) for one in value)}</l>"
        case bool():
            return f'<b v="{"ft"[value]}"/>'
        case int():
            return f"<i>{value}</i>"
        case float():
            return f"<r>{value:.15E}</r>"
        case str() if value.startswith("/Expr("):
            return f"<e>{escape(value[6:-2])}</e>"
    return "<un/>" if value is None else f"<s>{escape(value)}</s>"


def as_xml(name):
    records = split_json(capture(name).splitlines(keepends=True))
    return "".join(xml(json.loads(record)) + "\n" for _, record in records).encode()


LOG = as_xml("global_events.json.log")


@pytest.mark.parametrize("name", ["global_events.json.log", "condor_history.json"])
def test_xml_gives_the_jobs_that_json_gives(name):
    wanted = Feed().call(capture(name)).jobs
    for data in (as_xml(name), PROLOG + as_xml(name).replace(b"\n", b"\r\n") + b"</classads>\n"):
        feed = Feed().call(data)
        assert feed.jobs == wanted != {} and not feed.rejects


def test_a_growing_log():
    assert_any_cut_gives_the_same("htcondor-log", LOG, 9000)


def test_a_bad_event_is_one_reject():
    cut = LOG[: LOG.index(b"</c>") - 9] + b"\n"
    entity = b'<c>\n    <a n="Args"><s>&secret;</s></a>\n</c>\n'
    feed = Feed().call(cut + entity + LOG)
    assert len(feed.rejects) == 2 and feed.jobs == Feed().call(LOG).jobs
    assert_survives_damage("htcondor-log", LOG[:6000], [b"<c>", b"</c>", b"&", b"\n"], rounds=20)
