from stream_svc.adapters.kit.units import Amounts, parse_duration, powers


def test_an_amount_has_only_the_suffixes_that_it_is_given():
    sizes = Amounts(float, powers(1024, ["kb", "mb"]))
    texts = ["1.5kb", "2mb", "0", "3", "1k", "kb", ""]
    assert [sizes.parse(x, plain_unit=8) for x in texts] == [1536, 2**21, 0, 24, None, None, None]


def test_a_duration_counts_from_its_seconds():
    texts = ["100:02:03", "02:03", "90", "0", "1:2:3:4", ""]
    assert [parse_duration(text) for text in texts] == [360123, 123, 90, 0, None, None]
