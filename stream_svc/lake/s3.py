"""A store in an S3 bucket."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import S3Store as Bucket

from stream_svc.errors import SettingsError, UnavailableError

_CREDENTIAL_SOURCES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_S3_ERROR = re.compile(r"<Code>(.*?)</Code>.*?<Message>(.*?)</Message>", re.DOTALL)


class S3Store:
    """Takes its endpoint, region and credentials from the usual AWS_* variables."""

    def __init__(self, bucket: str, prefix: str, environment: Mapping[str, str]) -> None:
        no_metadata = environment.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true"
        if no_metadata and not any(map(environment.get, _CREDENTIAL_SOURCES)):
            raise SettingsError(
                "no S3 credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            )
        endpoint = environment.get("AWS_ENDPOINT_URL_S3") or environment.get("AWS_ENDPOINT_URL")
        if endpoint and not re.fullmatch(r"https?://[^\s/]+(/\S*)?", endpoint):
            raise SettingsError(
                "AWS_ENDPOINT_URL must be a URL that starts with http:// or https://"
            )
        client: Any = {"connect_timeout": timedelta(seconds=3), "timeout": timedelta(seconds=120)}
        if endpoint and endpoint.startswith("http://"):
            client["allow_http"] = True
        config: Any = {"endpoint": endpoint} if endpoint else {}
        try:
            self._bucket = Bucket(
                bucket,
                prefix=prefix or None,
                config=config,
                client_options=client,
                # The caller retries: it reports while it does, and must know of each request.
                retry_config={"max_retries": 0},
            )
        except (BaseError, ValueError) as error:
            raise SettingsError(f"the S3 settings are unusable: {_cause(error)}") from None

    async def get(self, key: str) -> bytes | None:
        with _as_unavailable():
            try:
                return bytes(await (await self._bucket.get_async(key)).bytes_async())
            except FileNotFoundError as error:
                _unless_key_is_absent(error)
                return None

    async def create(self, key: str, data: bytes) -> bool:
        with _as_unavailable():
            try:
                await self._bucket.put_async(key, data, mode="create", use_multipart=False)
            except AlreadyExistsError as error:
                if "ConditionalRequestConflict" in str(error):  # the race is not decided yet
                    raise
                return False
            return True

    async def copy(self, source: str, target: str) -> bool:
        with _as_unavailable():
            try:
                await self._bucket.copy_async(source, target)
            except FileNotFoundError as error:
                _unless_key_is_absent(error)
                return False
            return True

    async def delete(self, keys: Sequence[str]) -> None:
        with _as_unavailable():
            if keys:
                await self._bucket.delete_async(keys)

    async def children(self, folder: str) -> list[str]:
        with _as_unavailable():
            found = await self._bucket.list_with_delimiter_async(folder or None)
        paths = [f"{path}/" for path in found["common_prefixes"]]
        paths += [entry["path"] for entry in found["objects"]]
        return sorted(path.removeprefix(f"{folder}/") for path in paths if path != folder)

    async def list(self, folder: str) -> list[str]:
        with _as_unavailable():
            entries = await self._bucket.list(folder).collect_async()
        # Consoles and other tools mark a folder with an empty object of its name.
        return sorted(entry["path"] for entry in entries if entry["path"] != folder)


@contextmanager
def _as_unavailable() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        raise UnavailableError(_cause(error)) from None


def _unless_key_is_absent(error: FileNotFoundError) -> None:
    """A missing bucket is a 404 too, and so is a proxy's answer while the store is away."""
    if "NoSuchKey" not in str(error):
        raise error


def _cause(error: Exception) -> str:
    """The gist of obstore's message, which runs to many lines."""
    text = str(error)
    if answer := _S3_ERROR.search(text):
        return f"{answer[1]}: {answer[2]}"
    deepest = re.findall(r'message: "([^"]+)"', text)
    return text.partition("\n")[0] + (f" ({deepest[-1]})" if deepest else "")
