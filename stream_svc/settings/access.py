"""How to be let in by Kafka and by the schema registry.

A credential that the protocol would not use is refused: its owner believes the connection safe.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self
from urllib.parse import unquote, urlsplit

from stream_svc.errors import SettingsError
from stream_svc.settings.credentials import (
    MECHANISMS,
    PROTOCOLS,
    Options,
    Secret,
    Spelling,
    Tls,
    flag_or_variable,
)
from stream_svc.settings.token_issuers import MskSigner, OAuthServer

Compression = Literal["zstd", "lz4", "snappy", "gzip", "none"]
ONLY_FOR = {"OAUTHBEARER": "sasl_oauth_", "AWS_MSK_IAM": "sasl_aws_"}
"""The prefix of the settings that only this mechanism uses."""


class Login(NamedTuple):
    username: str
    password: Secret


def protocol_named(*, tls: bool, sasl: bool) -> str:
    return ("SASL_" if sasl else "") + ("SSL" if tls else "PLAINTEXT")


@dataclass(frozen=True)
class KafkaAccess:
    tls: Tls | None = None
    login: Login | None = None
    mechanism: str = MECHANISMS[0]
    spell: Spelling = field(default=flag_or_variable, repr=False)
    issuer: OAuthServer | MskSigner | None = None
    """Of the tokens for OAUTHBEARER. To an OAuth server, `login` is a client id and secret."""

    @classmethod
    def of(cls, options: Options) -> Self:
        protocol, spell = options.choice("security_protocol", PROTOCOLS), options.spell
        tls, sasl = protocol.endswith("SSL"), protocol.startswith("SASL")
        unused = options.given(*["tls_"] * (not tls), *["sasl_"] * (not sasl))
        if unused:
            needed = protocol_named(
                tls=tls or bool(options.given("tls_")), sasl=sasl or bool(options.given("sasl_"))
            )
            needed = needed.replace("SASL_PLAINTEXT", "SASL_SSL or SASL_PLAINTEXT")
            raise SettingsError(
                f"{unused[0]} is not used with {protocol}: "
                f"set {spell('security_protocol')} to {needed}"
            )
        mechanism = options.choice("sasl_mechanism", MECHANISMS)
        for other, prefix in ONLY_FOR.items():
            if other != mechanism and (unused := options.given(prefix)):
                raise SettingsError(f"{unused[0]} needs {spell('sasl_mechanism')} {other}")
        secured = options.tls("tls_") if tls else None
        if mechanism == "AWS_MSK_IAM":
            for stray in options.given("sasl_username", "sasl_password"):
                raise SettingsError(f"{stray} is not used with {mechanism}, which takes AWS's keys")
            return cls(secured, None, "OAUTHBEARER", spell, MskSigner.of(options))
        login = _login(options, "sasl_", needed_by=protocol) if sasl else None
        issuer = OAuthServer.of(options) if mechanism == "OAUTHBEARER" else None
        return cls(secured, login, mechanism, spell, issuer)

    @property
    def uses_sasl(self) -> bool:
        return bool(self.login or self.issuer)

    @property
    def protocol(self) -> str:
        return protocol_named(tls=bool(self.tls), sasl=self.uses_sasl)

    def read_files(self) -> None:
        """Raise SettingsError unless they are usable."""
        if self.tls:
            self.tls.context()
        if self.login:
            self.login.password.reveal()
        if isinstance(self.issuer, OAuthServer):
            self.issuer.tls.context()


@dataclass(frozen=True)
class RegistryAccess:
    url: str
    """With no user name or password."""
    tls: Tls | None = None
    login: Login | None = None
    token: Secret | None = None

    @classmethod
    def of(cls, options: Options) -> Self | None:
        prefix, name = "schema_registry_", options.spell("schema_registry")
        if not options.get("schema_registry"):
            for stray in options.given(prefix):
                raise SettingsError(f"{stray} needs {name}")
            return None
        parts = urlsplit(options.get("schema_registry"))
        if parts.scheme != "https":
            for stray in options.given(*(prefix + kind for kind in ("ca", "cert", "key"))):
                raise SettingsError(f"{stray} is not used with http://: give {name} as https://")
        logins = []
        if given := options.given(f"{prefix}username", f"{prefix}password"):
            logins.append(_login(options, prefix, needed_by=given[0]))
        if parts.username:
            password = Secret(f"the password in {name}", unquote(parts.password or ""))
            logins.append(Login(unquote(parts.username), password))
        token = options.secret(f"{prefix}token")
        if len(logins) + bool(token) > 1:
            raise SettingsError("give the schema registry one user and password, or one token")
        return cls(
            parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(),
            options.tls(prefix) if parts.scheme == "https" else None,
            logins[0] if logins else None,
            token,
        )

    def read_files(self) -> None:
        """Raise SettingsError unless they are usable."""
        if self.tls:
            self.tls.context()
        if secret := self.login.password if self.login else self.token:
            secret.reveal()


def _login(options: Options, prefix: str, needed_by: str) -> Login:
    if not (username := options.get(f"{prefix}username")):
        raise SettingsError(f"{needed_by} needs {options.spell(f'{prefix}username')}")
    if not (password := options.secret(f"{prefix}password")):
        raise SettingsError(f"{needed_by} needs {options.either(f'{prefix}password')}")
    return Login(str(username), password)
