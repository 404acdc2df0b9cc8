"""Fetches writer schemas from a registry with Confluent's API."""

import base64
import json
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from stream_svc.errors import BadRecordError, UnavailableError
from stream_svc.kafka.tls_failures import causes_of, client_certificate_failure, tls_failure
from stream_svc.settings.access import RegistryAccess

_SCHEMA_NOT_FOUND = 40403
_TIMEOUT = aiohttp.ClientTimeout(total=5)
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG")


class _RefusedError(UnavailableError):
    """It will last until a setting or a credential is changed."""


class Registry:
    def __init__(self, access: RegistryAccess, session: aiohttp.ClientSession) -> None:
        self._access, self._session = access, session
        self._name = f"the schema registry at {access.url}"

    async def refusal(self) -> str | None:
        """Why it or its credentials will not do, if that shows now. An outage is no refusal."""
        try:
            if self._access.tls or self._headers():
                await self._get("/schemas/ids/0")
        except _RefusedError as error:
            return str(error)
        except UnavailableError:
            pass
        return None

    async def schema(self, schema_id: int) -> Any:
        """Raise BadRecordError only on the registry's own word; anything unclear is an outage."""
        if schema_id >= 2**31:  # registries answer these with errors of every kind
            raise BadRecordError(f"unknown schema id {schema_id}: no registry gives out such an id")
        status, body = await self._get(f"/schemas/ids/{schema_id}")
        if status == 404 and body.get("error_code") == _SCHEMA_NOT_FOUND:
            raise BadRecordError(f"unknown schema id {schema_id}: the registry does not have it")
        if status == 403:
            raise UnavailableError(
                f"{self._name} forbids reading schema {schema_id} (HTTP 403). Check the "
                "credentials, and that they have the right to read it."
            )
        if status != 200 or not isinstance(body.get("schema"), str):
            raise UnavailableError(f"{self._name} answered HTTP {status} with no schema")
        if (kind := body.get("schemaType") or "AVRO") != "AVRO":
            raise BadRecordError(f"schema id {schema_id} is {kind}: only Avro can be framed so")
        try:
            return json.loads(body["schema"])
        except (ValueError, RecursionError):
            raise BadRecordError(f"schema id {schema_id} is not valid JSON") from None

    async def _get(self, path: str) -> tuple[int, dict[str, Any]]:
        url, tls = self._access.url + path, self._access.tls
        try:
            async with self._session.get(
                url, headers=self._headers(), ssl=tls.context() if tls else True, timeout=_TIMEOUT
            ) as response:
                status, content = response.status, await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise self._explained(error) from None
        if status == 401:
            raise _RefusedError(f"{self._name} {self._unauthorised()}")
        try:
            body = json.loads(content)
        except (ValueError, RecursionError):
            body = None
        return status, body if isinstance(body, dict) else {}

    def _headers(self) -> dict[str, str]:
        """aiohttp drops this one at a redirect to another origin."""
        if login := self._access.login:
            pair = f"{login.username}:{login.password.reveal()}".encode()
            return {"Authorization": f"Basic {base64.b64encode(pair).decode()}"}
        token = self._access.token
        return {"Authorization": f"Bearer {token.reveal()}"} if token else {}

    def _unauthorised(self) -> str:
        if login := self._access.login:
            return (
                f"refused the login (HTTP 401): wrong user name or password for "
                f"{login.username!r}. Check the user, and {login.password.name}."
            )
        if token := self._access.token:
            return f"refused the token (HTTP 401): {token.name} is wrong, or has expired."
        return (
            "requires a login (HTTP 401). Give --schema-registry-username and "
            "STREAM_SVC_SCHEMA_REGISTRY_PASSWORD, or STREAM_SVC_SCHEMA_REGISTRY_TOKEN."
        )

    def _explained(self, error: Exception) -> UnavailableError:
        """Never with the error's own text, which can hold the request's headers."""
        tls, host = self._access.tls, urlsplit(self._access.url).hostname or ""
        if tls and (failure := tls_failure(error, tls, host)):
            return _RefusedError(f"cannot use {self._name}: {failure}")
        if any(getattr(c, "reason", None) in _NOT_TLS for c in causes_of(error)):
            return _RefusedError(f"{self._name} speaks plaintext, not TLS. Give it as http://.")
        hint = ""
        hung_up = isinstance(error, aiohttp.ServerDisconnectedError | aiohttp.ClientResponseError)
        if hung_up or any(isinstance(c, ConnectionResetError) for c in causes_of(error)):
            habit = client_certificate_failure(tls) if tls else "expects TLS. Try https://."
            hint = f". It hangs up, as a server does that {habit}"
        return UnavailableError(f"{self._name} does not answer ({type(error).__name__}){hint}")
