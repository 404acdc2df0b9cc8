"""Gets the tokens for SASL's OAUTHBEARER, and renews each before it expires.

The client uses this too, so it makes its request with urllib.
"""

import asyncio
import base64
import json
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http.client import HTTPException
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode
from urllib.request import Request, urlopen

from aiokafka.errors import KafkaConnectionError

from stream_svc.kafka.aiokafka_internals.clients import RenewingTokenProvider
from stream_svc.kafka.tls_failures import tls_failure
from stream_svc.settings.access import KafkaAccess
from stream_svc.settings.token_issuers import MskSigner, OAuthServer

_TIMEOUT_SECONDS, _RETRY_SECONDS, _ASSUMED_LIFETIME_SECONDS = 4, 1, 300
_RENEWED_AFTER = 0.5
"""Of a token's lifetime. The rest is for an outage of its issuer."""
_SAFE_TOKEN = re.compile(r"[\x21-\x7e]+")


class NoTokenError(KafkaConnectionError):  # type: ignore[misc]
    """aiokafka takes it for a connection that failed. Its argument has the cause and the remedy."""


class _Token(NamedTuple):
    text: str
    expires_at: float


class Tokens(RenewingTokenProvider):
    def __init__(self, access: KafkaAccess) -> None:
        self._issue: Callable[[], _Token]
        if isinstance(issuer := access.issuer, OAuthServer):
            self._issue, self._extensions = partial(_request, issuer, access), issuer.extensions
        else:
            assert issuer
            self._issue, self._extensions = partial(_sign, issuer), {}
        self._latest, self._renew_at = _Token("", 0), 0.0
        self._failure: str | None = None
        self._renewal: asyncio.Task[None] | None = None

    def extensions(self) -> dict[str, str]:
        return self._extensions

    async def token(self) -> str:
        if (renewal := self._renewal_if_due()) and self._has_expired:
            await asyncio.shield(renewal)
        if self._has_expired:
            raise NoTokenError(self._failure or "the token has already expired: check the clock.")
        return self._latest.text

    async def newest(self) -> object:
        # While the issuer is down, connections that the broker still accepts must not wait for it.
        if (renewal := self._renewal_if_due()) and self._has_expired and not self._failure:
            await asyncio.shield(renewal)
        return self._latest

    def renew_soon(self) -> None:
        """For a token that a broker has refused, as it does once the issuer's keys have changed."""
        self._renew_at = min(self._renew_at, time.time() + _RETRY_SECONDS)

    @property
    def _has_expired(self) -> bool:
        return time.time() >= self._latest.expires_at

    def _renewal_if_due(self) -> asyncio.Task[None] | None:
        if time.time() < self._renew_at:
            return None
        task = self._renewal  # a forked child has its parent's, which will never finish
        if not task or task.done() or task.get_loop() is not asyncio.get_running_loop():
            self._renewal = asyncio.create_task(self._renew())
        return self._renewal

    async def _renew(self) -> None:
        try:
            self._latest, self._failure = await asyncio.to_thread(self._issue), None
            pause = (self._latest.expires_at - time.time()) * _RENEWED_AFTER
        except NoTokenError as error:
            self._failure, pause = error.args[0], 0
        self._renew_at = time.time() + max(pause, _RETRY_SECONDS)


def _request(server: OAuthServer, access: KafkaAccess) -> _Token:
    """OAuth's client credentials grant."""
    assert access.login
    login = ":".join(map(quote_plus, (access.login.username, access.login.password.reveal())))
    request = Request(server.token_url, urlencode(server.form).encode())
    request.add_unredirected_header(
        "Authorization", f"Basic {base64.b64encode(login.encode()).decode()}"
    )
    asked_at, check = time.time(), f"Check {access.spell('sasl_oauth_token_url')}."
    try:
        with urlopen(request, timeout=_TIMEOUT_SECONDS, context=server.tls.context()) as response:
            answer = json.load(response)
        lifetime = float(answer.get("expires_in") or _ASSUMED_LIFETIME_SECONDS)
        if _SAFE_TOKEN.fullmatch(answer["access_token"]):
            return _Token(answer["access_token"], asked_at + lifetime)
        raise ValueError
    except HTTPError as error:
        cause = _refusal(error, access) or f"it answers {error.code}. {check}"
    except (OSError, HTTPException) as error:
        reason = getattr(error, "reason", None)
        reason = reason if isinstance(reason, Exception) else error
        cause = tls_failure(reason, server.tls, request.host) or f"{reason}. {check}"
    except (ValueError, KeyError, TypeError, AttributeError):
        cause = f"its answer has no access_token. {check}"
    raise NoTokenError(f"{server.token_url} gives no token: {cause}")


def _refusal(error: HTTPError, access: KafkaAccess) -> str | None:
    """Only the error's code is quoted: its description can repeat what was sent."""
    assert access.login
    code = "invalid_client" if error.code == 401 else ""
    with error, suppress(OSError, HTTPException, ValueError, KeyError, TypeError):
        code = str(json.load(error)["error"])
    if not re.fullmatch(r"[a-z_]{1,40}", code):
        return None
    names = access.spell("sasl_username"), access.login.password.name
    if code not in ("invalid_client", "unauthorized_client"):
        names = access.spell("sasl_oauth_scope"), access.spell("sasl_oauth_audience")
    return f"it answers {code}. Check {' and '.join(names)}."


def _sign(signer: MskSigner) -> _Token:
    from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import generate_auth_token

    try:
        text, expires_at_millis = generate_auth_token(signer.region)
    except Exception as error:  # with no credentials at all, it is an AttributeError
        cause = "none were found" if isinstance(error, AttributeError) else str(error).rstrip(".")
        raise NoTokenError(
            f"cannot get AWS credentials: {cause}. Check them with `aws sts get-caller-identity`."
        ) from None
    return _Token(text, expires_at_millis / 1000)
