"""How to reach Kafka and the schema registry."""

from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, SecretStr, model_validator

from stream_svc.settings import types as t
from stream_svc.settings.access import Compression, KafkaAccess, RegistryAccess
from stream_svc.settings.base import Settings, setting
from stream_svc.settings.credentials import Options

_ANY_CASE = BeforeValidator(lambda value: str(value).strip().upper())
_Protocol = Annotated[Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"], _ANY_CASE]
_Mechanism = Annotated[
    Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"], _ANY_CASE
]


def _options_of(settings: Settings) -> Options:
    # The wait has a default, which would count as given although there is no registry.
    names = (name for name in type(settings).model_fields if name != "schema_registry_wait")
    values = {name: getattr(settings, name) for name in names}
    secrets = {n: v.get_secret_value() for n, v in values.items() if isinstance(v, SecretStr)}
    return Options(values | secrets)


def _file_of(what: str, name: str) -> str:
    return f"A file with {what}, instead of the variable STREAM_SVC_{name}."


class KafkaSettings(Settings):
    model_config = ConfigDict(hide_input_in_errors=True)

    brokers: t.Brokers = setting("Kafka's bootstrap brokers.")
    security_protocol: _Protocol = setting("The protocol of the brokers' listener.", "PLAINTEXT")
    sasl_mechanism: _Mechanism | None = setting("How to log in to Kafka. By default PLAIN.", None)
    sasl_username: t.Name | None = setting(
        "The user to log in to Kafka as, or the OAuth client's id.", None
    )
    sasl_password: SecretStr | None = None
    sasl_password_file: t.File | None = setting(
        _file_of("the SASL password or the OAuth client's secret", "SASL_PASSWORD"), None
    )
    sasl_oauth_token_url: Annotated[str, t.Shown("URL")] | None = setting(
        "With OAUTHBEARER, the OAuth server's token endpoint.", None
    )
    sasl_oauth_scope: t.Name | None = setting("The scope to ask that server for.", None)
    sasl_oauth_audience: t.Name | None = setting("The audience to ask that server for.", None)
    sasl_oauth_ca_file: t.File | None = setting(
        "The CAs of that server's certificate, in PEM. By default the system's.", None
    )
    sasl_oauth_extension: t.Pairs = setting("A SASL extension to send with the token.", ())
    sasl_aws_region: t.Name | None = setting(
        "With AWS_MSK_IAM, the cluster's region. By default it is taken from the brokers' names, "
        "or else from AWS_REGION.",
        None,
    )
    tls_ca_file: t.File | None = setting(
        "The CAs of the brokers' certificates, in PEM. By default the system's.", None
    )
    tls_cert_file: t.File | None = setting("A client certificate for Kafka, in PEM.", None)
    tls_key_file: t.File | None = setting(
        "The client certificate's private key, if it is in a separate file.", None
    )
    tls_key_password: SecretStr | None = None
    tls_key_password_file: t.File | None = setting(
        _file_of("that key's password", "TLS_KEY_PASSWORD"), None
    )

    @cached_property
    def kafka_access(self) -> KafkaAccess:
        return KafkaAccess.of(_options_of(self))

    @model_validator(mode="after")
    def _kafka_credentials_are_usable(self) -> Self:
        self.kafka_access.read_files()
        return self


class ConsumerSettings(KafkaSettings):
    client_rack: t.Name | None = setting(
        "This replica's rack or zone, so that Kafka may serve it from a broker there.", None
    )


class ProducerSettings(KafkaSettings):
    compression: Compression = setting("How to compress what is sent to Kafka.", "zstd")


class RegistrySettings(Settings):
    model_config = ConfigDict(hide_input_in_errors=True)

    schema_registry: t.HttpUrl | None = Field(
        None,
        description="The schema registry, for Avro with Confluent framing.",
        repr=False,  # it may hold a password
    )
    schema_registry_wait: t.Duration = setting(
        "How long records wait for a schema that the registry lacks before they are rejected.",
        "30s",
    )
    schema_registry_username: t.Name | None = setting(
        "The user to log in to the registry as.", None
    )
    schema_registry_password: SecretStr | None = None
    schema_registry_password_file: t.File | None = setting(
        _file_of("the registry's password", "SCHEMA_REGISTRY_PASSWORD"), None
    )
    schema_registry_token: SecretStr | None = None
    schema_registry_token_file: t.File | None = setting(
        _file_of("a bearer token", "SCHEMA_REGISTRY_TOKEN"), None
    )
    schema_registry_ca_file: t.File | None = setting(
        "The CAs of the registry's certificate, in PEM. By default the system's.", None
    )
    schema_registry_cert_file: t.File | None = setting(
        "A client certificate for the registry, in PEM.", None
    )
    schema_registry_key_file: t.File | None = setting(
        "The client certificate's private key, if it is in a separate file.", None
    )
    schema_registry_key_password: SecretStr | None = None
    schema_registry_key_password_file: t.File | None = setting(
        _file_of("that key's password", "SCHEMA_REGISTRY_KEY_PASSWORD"), None
    )

    @cached_property
    def registry_access(self) -> RegistryAccess | None:
        return RegistryAccess.of(_options_of(self))

    @model_validator(mode="after")
    def _registry_credentials_are_usable(self) -> Self:
        if self.registry_access:
            self.registry_access.read_files()
        return self
