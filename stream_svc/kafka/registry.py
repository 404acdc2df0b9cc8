"""Fetches writer schemas from a registry with Confluent's API."""

import base64
import json
import re
from collections import deque
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit
from uuid import UUID

import aiohttp

from stream_svc.codecs.avro_references import self_contained
from stream_svc.codecs.framing import GUID_MAGIC, schema_name
from stream_svc.codecs.mapping.values import OtherSchema
from stream_svc.errors import BadRecordError, UnavailableError
from stream_svc.kafka.tls_failures import causes_of, client_certificate_failure, tls_failure
from stream_svc.settings.access import RegistryAccess

# No such subject, version or schema. Apicurio gives each for an id, by its release and id mode.
_NOT_FOUND = (40401, 40402, 40403)
_REDPANDAS_REFUSAL = "missing required ACLs"
_CONTEXT = re.compile(r":\.[^:]+:")
_MOST_REFERENCES = 1000
_OWN_FILE = "_schema.proto"
_TIMEOUT = aiohttp.ClientTimeout(total=5)
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG")


class _RefusedError(UnavailableError):
    """It will last until a setting or a credential is changed."""


class NotFoundError(BadRecordError):
    """The registry says so, but may yet say otherwise."""


class Wanted(NamedTuple):
    header: bytes
    """A number or a GUID, as in Confluent's framing."""
    topic: str
    is_from_kafka_header: bool = False


class _Reference(NamedTuple):
    subject: str
    version: str
    name: str


class _Answer(NamedTuple):
    status: int
    body: dict[str, Any]
    """Of a list, the first."""

    @property
    def is_not_found(self) -> bool:
        """A wrong URL and a proxy give a 404 too, but none of these codes."""
        return self.status == 404 and self.body.get("error_code") in _NOT_FOUND


_NO_SUCH_SCHEMA = _Answer(404, {"error_code": 40403})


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

    async def schema(self, wanted: Wanted) -> Any:
        """Raise BadRecordError only on the registry's own word; anything unclear is an outage."""
        name = schema_name(wanted.header)
        look_up = self._by_guid if wanted.header.startswith(GUID_MAGIC) else self._by_number
        answer = await look_up(wanted)
        if answer.is_not_found:
            raise NotFoundError(f"unknown {name}: the registry does not have it, or hides it")
        kind, text = self._schema_in(answer, name)
        if kind not in ("AVRO", "PROTOBUF"):  # JSON is read without its schema
            return OtherSchema(kind, {})
        referenced = await self._referenced(answer.body, name, kind)
        if kind == "PROTOBUF":
            return OtherSchema(kind, {_OWN_FILE: text} | {one.name: t for one, t in referenced})
        try:
            schema, *others = (json.loads(one) for one in (text, *(t for _, t in referenced)))
        except (ValueError, RecursionError):
            raise BadRecordError(f"{name}, or what it refers to, is not valid JSON") from None
        try:
            return self_contained(schema, others) if others else schema
        except (LookupError, TypeError, AttributeError, RecursionError):
            raise BadRecordError(f"{name}, with its references, is not valid Avro") from None

    async def _by_number(self, wanted: Wanted) -> _Answer:
        number, subject = int.from_bytes(wanted.header[1:]), f"{wanted.topic}-value"
        if number >= 2**31:  # registries answer these with errors of every kind
            raise BadRecordError(f"unknown schema id {number}: no registry gives out such an id")
        # The subject picks the context. A producer may name its subjects otherwise, though.
        answer = await self._get(f"/schemas/ids/{number}?subject={subject}")
        if answer.status in (403, 404):
            plain = await self._get(f"/schemas/ids/{number}")
            answer = answer if plain.status == 403 and answer.is_not_found else plain
        # With ACLs, Redpanda forbids an id that does not exist, even to a reader of the subject.
        is_unclear = answer.status == 403 and _REDPANDAS_REFUSAL in str(answer.body.get("message"))
        if is_unclear and (await self._get(f"/subjects/{subject}/versions/latest")).status == 200:
            return _NO_SUCH_SCHEMA
        return answer

    async def _by_guid(self, wanted: Wanted) -> _Answer:
        path = f"/schemas/guids/{UUID(bytes=wanted.header[1:])}"
        answer = await self._get(path)
        if answer.status == 404 and not answer.is_not_found:
            if wanted.is_from_kafka_header:
                raise UnavailableError(
                    f"{self._name} has no route {path} (HTTP 404). Check that it is the "
                    "producers' registry, and that no proxy keeps that route back."
                )
            # Any junk can start like a GUID, and most registries have none. Is this one at all?
            if (probe := await self._get("/schemas/ids/0")).is_not_found or probe.status == 403:
                return _NO_SUCH_SCHEMA
        if answer.body.get("references"):  # they are in its context, which this answer leaves out
            ids = await self._get(f"{path}/ids")
            if ids.status != 200:
                raise UnavailableError(f"{self._name} answered HTTP {ids.status} to {path}/ids")
            if context := _CONTEXT.match(f":{ids.body.get('context')}:"):
                answer.body["subject"] = context[0]
        return answer

    async def _referenced(
        self, body: dict[str, Any], name: str, kind: str
    ) -> list[tuple[_Reference, str]]:
        """Each once, with its text, the nearest first."""
        schemas: dict[_Reference, str] = {}
        left = deque(_references(body, str(body.get("subject"))))
        while left:
            subject, version, _ = reference = left.popleft()
            if kind == "AVRO":  # only Protobuf goes by a reference's name
                reference = reference._replace(name="")
            if reference in schemas:
                continue
            if len(schemas) == _MOST_REFERENCES:
                raise BadRecordError(f"{name} has more than {_MOST_REFERENCES} references")
            what = f"version {version} of the subject {subject!r}"
            path = f"/subjects/{quote(subject, safe='')}/versions/{quote(version, safe='')}"
            answer = await self._get(f"{path}?deleted=true")
            if answer.is_not_found:
                raise NotFoundError(f"{name} refers to {what}, which the registry does not have")
            what = f"{what}, to which {name} refers,"
            its_kind, schemas[reference] = self._schema_in(answer, what)
            if its_kind != kind:
                raise BadRecordError(f"{what} is {its_kind}, and not {kind}")
            left += _references(answer.body, subject)
        return list(schemas.items())

    def _schema_in(self, answer: _Answer, name: str) -> tuple[str, str]:
        """Its type and its text."""
        status, body = answer
        if status == 403:
            raise UnavailableError(
                f"{self._name} forbids reading {name} (HTTP 403). Check the "
                "credentials, and that they have the right to read it."
            )
        if status != 200 or not isinstance(body.get("schema"), str):
            hint = ". Check its URL: Apicurio's ends in /apis/ccompat/v7." if status == 404 else ""
            raise UnavailableError(f"{self._name} answered HTTP {status} with no schema{hint}")
        return str(body.get("schemaType") or "AVRO"), body["schema"]

    async def _get(self, path: str) -> _Answer:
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
        body = body[0] if body and isinstance(body, list) else body
        return _Answer(status, body if isinstance(body, dict) else {})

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


def _references(body: dict[str, Any], parent: str) -> list[_Reference]:
    """A subject that names no context is in its parent's."""
    context = found[0] if (found := _CONTEXT.match(parent)) else ""
    try:
        return [
            _Reference(
                one["subject"] if _CONTEXT.match(one["subject"]) else context + one["subject"],
                "latest" if one["version"] == -1 else str(one["version"]),
                str(one.get("name")),
            )
            for one in body.get("references") or ()
        ]
    except (KeyError, TypeError):
        raise BadRecordError("a schema's reference has no subject or no version") from None
