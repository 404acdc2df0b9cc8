"""The producer's keywords for TLS and SASL, and the variables that stand in for them."""

import os
from collections.abc import Mapping
from typing import Any, Literal, TypedDict

from stream_svc.errors import SettingsError
from stream_svc.settings.access import KafkaAccess
from stream_svc.settings.credentials import Options

_File = str | os.PathLike[str] | None


class SecurityOptions(TypedDict, total=False):
    """Each defaults to its variable, such as STREAM_SVC_SASL_PASSWORD."""

    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] | None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None
    sasl_username: str | None
    sasl_password: str | None
    sasl_password_file: _File
    tls_ca_file: _File
    tls_cert_file: _File
    tls_key_file: _File
    tls_key_password: str | None
    tls_key_password_file: _File


def access_from(keywords: Mapping[str, Any]) -> KafkaAccess:
    """Files are not read here: one that is missing on some node must not break the job there."""
    for name in keywords.keys() - SecurityOptions.__annotations__:
        raise TypeError(f"a producer has no keyword {name!r}")
    given = {name: value for name, value in keywords.items() if value is not None}
    variables = {
        name: os.environ.get(f"STREAM_SVC_{name.upper()}")
        for name in SecurityOptions.__annotations__
        if not _is_overruled(name, given)
    }
    try:
        return KafkaAccess.of(Options(variables | given, spell=str))
    except SettingsError as error:
        raise ValueError(str(error)) from None


def _is_overruled(name: str, given: Mapping[str, Any]) -> bool:
    """By the other way to give that secret, or by a protocol that has no use for it."""
    if given.keys() & {name.removesuffix("_file"), f"{name}_file"}:
        return True
    protocol = str(given.get("security_protocol", "SASL_SSL")).upper()
    if name.startswith("tls_"):
        return not protocol.endswith("SSL")
    return name.startswith("sasl_") and not protocol.startswith("SASL")
