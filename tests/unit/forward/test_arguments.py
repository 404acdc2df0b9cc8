import pytest

from stream_svc.errors import SettingsError
from stream_svc.forward.sources.arguments import parse_sources
from stream_svc.settings.commands import ForwardSettings

SECURED = {"security_protocol": "SASL_PLAINTEXT", "sasl_username": "us", "sasl_password": "ours"}


def test_another_cluster_gets_only_its_own_credentials(tmp_path):
    config = tmp_path / "theirs.toml"
    config.write_text('security_protocol="SASL_PLAINTEXT"\nsasl_username="x"\nsasl_password="y"')
    urls = ["kafka:///a", "kafka://k:1/b,a", "kafka://open/c", f"kafka://d:2/d?config={config}"]
    sources = parse_sources(urls, ForwardSettings(brokers="k:1", topic="t", **SECURED))
    assert [
        (str(brokers), topics, brokers.access.login and brokers.access.login.username)
        for _, brokers, topics in sources.kafka
    ] == [("k:1", ("a", "b"), "us"), ("open:9092", ("c",), None), ("d:2", ("d",), "x")]


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("poll:pbs", "unknown source poll:pbs: it must be a file"),
        ("sqs://key:s3/cret@host", "unknown source sqs://host"),
        ("kafka://host:9092", "it must be kafka://"),
        ("kafka://user:s3cret@host/t", "kafka://host/t: it must be"),
        ("kafka://host/t?password=s3cret", "it must be kafka://"),
        ("kafka://host/a b", "not a topic name"),
        ("kafka://host:port/t", "not HOST:PORT"),
        ("absent.log", "cannot read absent.log"),
        (".", "is a directory"),
    ],
)
def test_a_wrong_source_is_explained_with_no_secret(source, problem):
    with pytest.raises(SettingsError, match=problem) as raised:
        parse_sources([source], ForwardSettings(brokers="k:1", topic="t"))
    assert "cret" not in str(raised.value)
