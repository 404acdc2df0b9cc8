import pytest

from stream_svc.errors import SettingsError
from stream_svc.settings.commands import RunSettings
from stream_svc.settings.loading import load_settings
from stream_svc.settings.query import ScopeSettings

REQUIRED = {"brokers": ("b:1",), "topic": ("t",), "lake": "lake"}


def load(environment=None, **flags):
    return load_settings(RunSettings, REQUIRED | flags, environment or {})


def test_a_flag_beats_a_variable_which_beats_the_file(tmp_path):
    config = tmp_path / "config.toml"
    config.write_text('group = "file"\ncluster = "file"\nflush-interval = 90\nstrict = true\n')
    variables = {"STREAM_SVC_GROUP": "variable", "STREAM_SVC_CLUSTER": "variable"}
    settings = load(variables | {"STREAM_SVC_CONFIG": str(config)}, group="flag")
    assert (settings.group, settings.cluster, settings.flush_interval) == ("flag", "variable", 90)


@pytest.mark.parametrize(
    ("name", "written", "value"),
    [
        ("reorder_window", "250ms", 0.25),
        ("reorder_window", "0", 0),
        ("lost_after", "1h30m", 5400),
        ("flush_bytes", "1.5 MiB", 1572864),
        ("flush_bytes", "2kB", 2000),
        ("brokers", ("a:1, b", "[::1]:2"), ("a:1", "b:9092", "[::1]:2")),
        ("topic", ["a", "b,a"], ("a", "b")),
        ("http", ":80", ("0.0.0.0", 80)),
        ("incarnation", "t=2", {"t": 2}),
        ("flops_thresholds", [1, 2, 3.5], (1, 2, 3.5)),
        ("lake", "file:///data/lake", "/data/lake"),
    ],
)
def test_values_are_read_as_people_write_them(name, written, value):
    assert getattr(load(**{name: written}), name) == value


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"flush_interval": "soon"}, "--flush-interval: 'soon' is not a duration"),
        ({"flush_interval": "-5s"}, "is not a duration"),
        ({"lost_after": "0s"}, "--lost-after: it must be greater than 0"),
        ({"max_series": "0"}, "--max-series: it must be greater than 0"),
        ({"http": "9464"}, "is not HOST:PORT"),
        ({"brokers": ("kafka://b:1",)}, "is not HOST:PORT"),
        ({"topic": ("a/b",)}, "is not a topic name"),
        ({"lake": "hdfs://bucket"}, "a directory or s3://bucket/prefix"),
        ({"timezone": "Europe/Berlim"}, "did you mean Europe/Berlin"),
        ({"incarnation": "other=2"}, "not a --topic"),
        ({"flops_thresholds": "3,2,1"}, "ascending"),
        ({"schema_dir": "/no/such/folder"}, "--schema-dir"),
        ({"config": "/no/such.toml"}, "cannot read the config file"),
    ],
)
def test_a_wrong_value_is_named(flags, message):
    with pytest.raises(SettingsError, match=message):
        load(**flags)


def test_a_missing_setting_says_how_to_give_it():
    with pytest.raises(SettingsError, match=r"--brokers is required .or STREAM_SVC_BROKERS"):
        load_settings(RunSettings, {}, {})


def test_a_misspelt_name_gets_the_nearest_valid_one(tmp_path):
    with pytest.raises(SettingsError, match="did you mean STREAM_SVC_FLUSH_INTERVAL"):
        load({"STREAM_SVC_FLUSH_INTERVALL": "1s"})
    (tmp_path / "c.toml").write_text('reoder_window = "1s"')
    with pytest.raises(SettingsError, match="did you mean reorder_window"):
        load(config=str(tmp_path / "c.toml"))


def test_the_variables_that_kubernetes_adds_for_a_service_are_passed_over():
    suffixes = ["PORT", "SERVICE_HOST", "SERVICE_PORT_HTTP", "PORT_9464_TCP_ADDR", "METRICS_PORT"]
    assert load({f"STREAM_SVC_{suffix}": "x" for suffix in suffixes}) == load()


def test_a_wrong_url_is_not_echoed_with_its_password():
    with pytest.raises(SettingsError) as refusal:
        load(schema_registry="htp://user:hunter2@host")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "days"),
    [("2026-09", 30), ("2026-W36", 7), ("2026-W36-2", 1), ("2026-09-01", 1), ("2026-09-01T10", 0)],
)
def test_a_period_given_by_one_date_is_all_of_it(text, days):
    stretch = load_settings(ScopeSettings, {"lake": "lake", "to": text}, {}).to
    assert (stretch.end - stretch.start).days == days
