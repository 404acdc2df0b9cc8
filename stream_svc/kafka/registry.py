"""Fetches writer schemas from a registry with Confluent's API."""

import json
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from stream_svc.errors import BadRecordError, UnavailableError

_SCHEMA_NOT_FOUND = 40403
_TIMEOUT = aiohttp.ClientTimeout(total=5)


class Registry:
    def __init__(self, url: str, session: aiohttp.ClientSession) -> None:
        self._url, self._session = url, session
        parts = urlsplit(url)
        self._name = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()

    async def schema(self, schema_id: int) -> Any:
        """Raise BadRecordError only on the registry's own word; anything unclear is an outage."""
        if schema_id >= 2**31:  # registries answer these with errors of every kind
            raise BadRecordError(f"unknown schema id {schema_id}: no registry gives out such an id")
        status, body = await self._get(f"/schemas/ids/{schema_id}")
        if status == 404 and body.get("error_code") == _SCHEMA_NOT_FOUND:
            raise BadRecordError(f"unknown schema id {schema_id}: the registry does not have it")
        if status != 200 or not isinstance(body.get("schema"), str):
            raise UnavailableError(
                f"the schema registry at {self._name} answered HTTP {status} with no schema"
            )
        if (kind := body.get("schemaType") or "AVRO") != "AVRO":
            raise BadRecordError(f"schema id {schema_id} is {kind}: only Avro can be framed so")
        try:
            return json.loads(body["schema"])
        except ValueError:
            raise BadRecordError(f"schema id {schema_id} is not valid JSON") from None

    async def _get(self, path: str) -> tuple[int, dict[str, Any]]:
        try:
            async with self._session.get(self._url + path, timeout=_TIMEOUT) as response:
                status, content = response.status, await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            # Only the error's kind: its text can hold the URL's password.
            raise UnavailableError(
                f"the schema registry at {self._name} does not answer ({type(error).__name__})"
            ) from None
        try:
            body = json.loads(content)
        except ValueError:
            body = None
        return status, body if isinstance(body, dict) else {}
