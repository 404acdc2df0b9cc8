from tests.support.scheduler_files import Feed


def test_a_title_ends_somewhere(monkeypatch):
    monkeypatch.setattr("stream_svc.adapters.slurm.jobcomp._MOST_TITLE_LINES", 2)
    feed = Feed("slurm-jobcomp").call(b"a title\n" * 4)
    assert [line for line, _ in feed.problems] == [3, 4]
