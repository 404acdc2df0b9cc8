from stream_svc.codecs.mapping.columns import doubts


def test_a_snapshots_time_beside_event_is_pointed_out():
    columns = dict.fromkeys(("time", "job_id", "started_at"), "VARCHAR")
    [doubt] = doubts(columns | {"event": "VARCHAR"})
    assert "started_at becomes a label" in doubt
    assert not list(doubts(columns | {"state": "VARCHAR"}))
