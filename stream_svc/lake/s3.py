"""A store in an S3 bucket."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from obstore.exceptions import AlreadyExistsError, BaseError

from stream_svc.errors import UnavailableError
from stream_svc.lake.s3_client import bucket_at, cause_of


class S3Store:
    def __init__(self, url: str) -> None:
        self._bucket = bucket_at(url)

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
        raise UnavailableError(cause_of(error)) from None


def _unless_key_is_absent(error: FileNotFoundError) -> None:
    """A missing bucket is a 404 too, and so is a proxy's answer while the store is away."""
    if "NoSuchKey" not in str(error):
        raise error
