"""Credentials as settings, and against the registry."""

import base64

import pytest
from click.testing import CliRunner

from stream_svc.cli.main import commands
from stream_svc.client import Producer
from stream_svc.client.producers import SecurityOptions, access_from
from stream_svc.errors import SettingsError, UnavailableError
from stream_svc.kafka.from_settings import registry_of
from stream_svc.kafka.registry import Wanted
from stream_svc.settings.base import Settings
from stream_svc.settings.kafka import KafkaSettings
from tests.testbed.process import free_port
from tests.testbed.registry import Registry
from tests.testbed.secure_kafka import Certificates
from tests.unit.settings.test_settings import load

SSL = {"security_protocol": "SSL"}
SASL = {"security_protocol": "SASL_PLAINTEXT", "sasl_username": "u"}
LOCKED = SSL | {"tls_cert_file": "cert", "tls_key_file": "encrypted_key"}
HTTP = {"schema_registry": "http://registry"}
BASIC = "Basic " + base64.b64encode("u:hunter2/é".encode()).decode()


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def settings(certificates):
    """Files may be given by their names in `Certificates`."""
    return lambda options: load(**{n: vars(certificates).get(v, v) for n, v in options.items()})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tls_ca_file": "ca"}, "--tls-ca-file is not used with PLAINTEXT: set .* to SSL"),
        (SSL | {"sasl_password": "hunter2"}, "STREAM_SVC_SASL_PASSWORD is not used with SSL"),
        ({"security_protocol": "TLS"}, "--security-protocol: it must be 'PLAINTEXT', 'SSL'"),
        ({"security_protocol": "SASL_SSL"}, "SASL_SSL needs --sasl-username"),
        (SASL, "needs STREAM_SVC_SASL_PASSWORD or --sasl-password-file"),
        (SASL | {"sasl_password": "hunter2", "sasl_password_file": "ca"}, "not both"),
        (SASL | {"sasl_password_file": "hunter2"}, "cannot read the file of --sasl-password-file"),
        (SASL | {"sasl_password_file": "/dev/null"}, "--sasl-password-file is empty"),
        (SASL | {"sasl_password_file": "key"}, "one line"),
        (SSL | {"tls_ca_file": "key"}, "--tls-ca-file holds no certificate"),
        (SSL | {"tls_key_file": "key"}, "--tls-key-file needs --tls-cert-file"),
        (SSL | {"tls_cert_file": "cert"}, "--tls-key-file the private key"),
        (SSL | {"tls_cert_file": "cert", "tls_key_file": "stranger"}, "does not belong"),
        (LOCKED, "is encrypted: set STREAM_SVC_TLS_KEY_PASSWORD"),
        (LOCKED | {"tls_key_password": "hunter2"}, "does not decrypt"),
        ({"brokers": "u:hunter2@b:1"}, "--sasl-username"),
        ({"schema_registry": "http://u:hunter2/x@registry"}, "must be a URL"),
        ({"schema_registry": "http://u:[hunter2]@registry:x"}, "must be a URL"),
        ({"schema_registry_token": "hunter2"}, "needs --schema-registry"),
        (HTTP | {"schema_registry_ca_file": "ca"}, "not used with http://"),
        (HTTP | {"schema_registry_password": "hunter2"}, "needs --schema-registry-username"),
        ({"schema_registry": "http://u:hunter2@r", "schema_registry_token": "t"}, "or one token"),
    ],
)
def test_unusable_credentials_are_refused_and_never_quoted(settings, options, message):
    with pytest.raises(SettingsError, match=message) as refusal:
        settings(options)
    assert "hunter2" not in str(refusal.value)


def test_settings_print_no_secret(settings):
    loaded = settings(SASL | {"sasl_password": "hunter2", "schema_registry": "http://u:hunter2@r"})
    assert loaded.kafka_access.login.password.reveal() == "hunter2"
    assert "hunter2" not in f"{loaded} {loaded!r} {loaded.kafka_access} {loaded.registry_access}"


def test_a_password_keeps_its_spaces_and_loses_an_editors_marks(settings, tmp_path):
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbf two words \r\n")
    loaded = settings(SASL | {"sasl_password_file": tmp_path / "password"})
    assert loaded.kafka_access.login.password.reveal() == " two words "


def test_a_secret_is_no_flag():
    assert "--sasl-password " not in CliRunner().invoke(commands, ["run", "--help"]).output
    refusal = CliRunner().invoke(commands, ["run", "--sasl-password", "hunter2"]).exception
    assert isinstance(refusal, SettingsError)
    assert "set STREAM_SVC_SASL_PASSWORD" in str(refusal)


def test_the_clients_keywords_are_the_settings_and_beat_the_variables(monkeypatch):
    own = KafkaSettings.model_fields.keys() - Settings.model_fields.keys() - {"brokers"}
    assert own == SecurityOptions.__annotations__.keys()
    for name, value in (SASL | {"sasl_password_file": "/no/such/file"}).items():
        monkeypatch.setenv(f"STREAM_SVC_{name.upper()}", value)
    assert access_from({"sasl_password": "p"}).login.password.reveal() == "p"
    assert access_from({"security_protocol": "SSL"}).login is None
    msk = access_from({"sasl_mechanism": "AWS_MSK_IAM"}, ["b.kafka.eu-west-1.amazonaws.com:9098"])
    assert (msk.login, msk.issuer.region) == (None, "eu-west-1")
    with pytest.raises(ValueError, match="tls_ca_file is not used with SASL_PLAINTEXT"):
        Producer("b:1", "t", tls_ca_file="ca.pem")
    with pytest.raises(TypeError, match="ssl_cafile"):
        Producer("b:1", "t", ssl_cafile="ca.pem")


@pytest.fixture
def look_up(settings):
    async def look_up(url, **options):
        options = {f"schema_registry_{name}": value for name, value in options.items()}
        async with registry_of(settings(options | {"schema_registry": url})) as registry:
            return await registry.schema(Wanted(b"\0\0\0\0\1", "t"))

    return look_up


async def test_the_registry_takes_each_kind_of_credential(look_up, certificates):
    with Registry(certificates.server, certificates.ca) as registry:
        registry.add({"schema": '"int"'})
        url, tls = registry.url, {"ca_file": "ca", "cert_file": "cert", "key_file": "key"}
        registry.authorization = BASIC
        assert await look_up(url, **tls, username="u", password="hunter2/é") == "int"
        assert await look_up(url.replace("//", "//u:hunter2%2F%C3%A9@"), **tls) == "int"
        registry.authorization = "Bearer hunter2"
        assert await look_up(url, **tls, token="hunter2") == "int"


async def test_each_refusal_by_the_registry_is_named(look_up, certificates, registry):
    async def named(words, url, **options):
        with pytest.raises(UnavailableError, match=words) as refusal:
            await look_up(url, **options)
        assert "hunter2" not in str(refusal.value)

    registry.authorization = BASIC
    await named("requires a login", registry.url)
    await named("wrong user name or password", registry.url, username="u", password="hunter2")
    await named("refused the token", registry.url, token="hunter2")
    await named("speaks plaintext, not TLS", registry.url.replace("http", "https"))
    registry.authorization, registry.fault = None, (403, {"error_code": 40403})
    await named("forbids reading schema id 1", registry.url)
    with Registry(certificates.server, certificates.ca) as mutual:
        await named("not signed by a CA in --schema-registry-ca", mutual.url, ca_file="other_ca")
        await named("host name", mutual.url.replace("127.0.0.1", "localhost"), ca_file="ca")
        await named("requires a client certificate", mutual.url, ca_file="ca")
        await named("refuses the client cert", mutual.url, ca_file="ca", cert_file="stranger")
        await named("expects TLS", mutual.url.replace("https", "http"), token="hunter2")


async def test_a_registry_that_is_down_does_not_prevent_the_start(settings):
    loaded = settings({"schema_registry": f"https://127.0.0.1:{free_port()}"})
    async with registry_of(loaded) as registry:
        with pytest.raises(UnavailableError, match="does not answer"):
            await registry.schema(Wanted(b"\0\0\0\0\1", "t"))
