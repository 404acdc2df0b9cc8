"""Finds out why the brokers cannot be used. aiokafka only says that it was unable to bootstrap.

Each step of a connection is tried alone. The password is sent only as the settings allow:
a probe with another protocol asks for nothing but the broker's versions and mechanisms.
"""

import asyncio
import os
import socket
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiokafka.errors import KafkaError, SaslAuthenticationFailed

from stream_svc.kafka.aiokafka_internals.clients import (
    MetadataRequest,
    SaslHandShakeRequest,
    create_conn,
    get_ip_port_afi,
)
from stream_svc.kafka.tls_failures import client_certificate_failure, tls_failure
from stream_svc.kafka.tokens import NoTokenError
from stream_svc.settings.access import KafkaAccess, protocol_named
from stream_svc.settings.token_issuers import MskSigner

_FAILURES = (KafkaError, OSError)
_CHECK_THE_ADDRESS = "Check the address, and that the broker is up."
_Address = tuple[str, int]


class _Found(Exception):
    """The cause and the remedy."""


class Diagnosis:
    def __init__(self, access: KafkaAccess, client_options: dict[str, Any]) -> None:
        self._access = access
        self._options = {n: v for n, v in client_options.items() if n != "bootstrap_servers"}
        self._findings: dict[_Address, str] = {}

    async def of(self, bootstrap: Sequence[str], seconds: float) -> str | None:
        """None if nothing was found to be wrong in that time."""
        addresses = list(dict.fromkeys(get_ip_port_afi(server)[:2] for server in bootstrap))
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                named = await asyncio.gather(*map(self._examine, addresses))
                advertised = {address for some in named for address in some}.difference(addresses)
                await asyncio.gather(*map(self._examine, advertised))
        # A broker that turns us away says more than one that is down.
        ranked = sorted(self._findings.items(), key=lambda f: f[1].endswith(_CHECK_THE_ADDRESS))
        for (host, port), finding in ranked:
            if (host, port) not in addresses:
                return f"its advertised.listeners lead to {host}:{port}, and there {finding}"
            return finding if len(addresses) == 1 else f"at {host}:{port}, {finding}"
        return None

    async def _examine(self, address: _Address) -> list[_Address]:
        """Return the brokers that it advertises."""
        try:
            await self._check_protocol(address)
            return await self._log_in(address)
        except _Found as found:
            self._findings[address] = str(found)
        except _FAILURES:
            pass
        return []

    async def _check_protocol(self, address: _Address) -> None:
        access, context = self._access, self._options.get("ssl_context")
        try:
            offered = await _mechanisms(address, context)
        except _FAILURES as error:
            raise _Found(await self._why_not_connected(address, error)) from None
        if offered and not access.uses_sasl:
            raise _Found(
                f"it requires a SASL login ({', '.join(offered)}). {self._set(bool(context), True)}"
                f", and give {access.spell('sasl_username')} and {access.spell('sasl_password')}."
            )
        if access.uses_sasl and not offered:
            raise _Found(f"this listener does not use SASL. {self._set(bool(context), False)}.")
        if access.uses_sasl and access.mechanism not in offered:
            raise _Found(
                f"it does not offer the SASL mechanism {access.mechanism}, only "
                f"{', '.join(offered)}. Set {access.spell('sasl_mechanism')}."
            )

    async def _why_not_connected(self, address: _Address, error: Exception) -> str:
        tls, sasl = self._access.tls, self._access.uses_sasl
        if isinstance(error, socket.gaierror):
            return f"the host name does not resolve. {_CHECK_THE_ADDRESS}"
        if tls and (failure := tls_failure(error, tls, address[0])):
            return failure
        if isinstance(error, OSError) and not isinstance(
            error, ConnectionResetError | ssl.SSLError
        ):
            cause = os.strerror(error.errno).lower() if error.errno else "the connection failed"
            return f"{cause}. {_CHECK_THE_ADDRESS}"
        if not tls:
            if await _speaks_tls(address):
                return f"this listener expects TLS, not plaintext. {self._set(True, sasl)}."
        elif isinstance(error, KafkaError):  # TLS 1.3 judges the client after the handshake
            return (
                "it hangs up after the TLS handshake, as a broker does that "
                + client_certificate_failure(tls)
            )
        else:
            with suppress(*_FAILURES):
                remedy = self._set(False, bool(await _mechanisms(address, None)))
                return f"this listener speaks plaintext, not TLS. {remedy}, or use another port."
            if await _speaks_tls(address):
                return (
                    "it hangs up during the TLS handshake, as a broker does that "
                    + client_certificate_failure(tls)
                )
        return f"what answers there does not speak Kafka's protocol. {_CHECK_THE_ADDRESS}"

    async def _log_in(self, address: _Address) -> list[_Address]:
        try:
            async with _connection(address, **self._options) as connection:
                metadata = await connection.send(MetadataRequest([]))
            if not metadata.brokers:  # how a broker answers once, before it hangs up
                raise KafkaError
        except NoTokenError as error:
            raise _Found(error.args[0]) from None
        except KafkaError as error:
            # The broker's own text is left out: it can quote what it was sent.
            if self._access.issuer:  # aiokafka misses this refusal, and fails at its next request
                self._options["sasl_oauth_token_provider"].renew_soon()
                raise _Found(f"it refuses the token. {self._about_the_token()}") from None
            if not (isinstance(error, SaslAuthenticationFailed) and (login := self._access.login)):
                raise
            raise _Found(
                f"authentication failed: wrong user name or password for {login.username!r} with "
                f"{self._access.mechanism}. Check {self._access.spell('sasl_username')} and "
                f"{login.password.name}, and that the user has this mechanism."
            ) from None
        return [(host, port) for _, host, port, *_ in metadata.brokers]

    def _about_the_token(self) -> str:
        spell = self._access.spell
        if isinstance(signer := self._access.issuer, MskSigner):
            return (
                "Check that the AWS identity is allowed kafka-cluster:Connect, and that the "
                f"cluster is in {signer.region} ({spell('sasl_aws_region')})."
            )
        names = (spell(f"sasl_oauth_{name}") for name in ("scope", "audience", "extension"))
        return (
            f"Check that the broker trusts its issuer, and what it expects of {', '.join(names)}."
        )

    def _set(self, tls: bool, sasl: bool) -> str:
        name = self._access.spell("security_protocol")
        return f"Set {name} to {protocol_named(tls=tls, sasl=sasl)}"


@asynccontextmanager
async def _connection(address: _Address, **options: Any) -> AsyncIterator[Any]:
    connection = await create_conn(*address, **options)
    try:
        yield connection
    finally:
        connection.close()


async def _mechanisms(address: _Address, context: ssl.SSLContext | None) -> list[str]:
    """Those of SASL that the listener offers. It lists them when asked for one that it lacks."""
    protocol = "SSL" if context else "PLAINTEXT"
    async with _connection(address, security_protocol=protocol, ssl_context=context) as connection:
        with suppress(KafkaError, NotImplementedError):
            return sorted((await connection.send(SaslHandShakeRequest(""))).enabled_mechanisms)
    return []


async def _speaks_tls(address: _Address) -> bool:
    """It trusts no CA, so a listener with TLS fails at its certificate, and gets no data."""
    try:
        _, writer = await asyncio.open_connection(
            *address, ssl=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        )
    except OSError as error:
        return isinstance(error, ssl.SSLCertVerificationError) or "ALERT" in str(error)
    writer.close()
    return True
