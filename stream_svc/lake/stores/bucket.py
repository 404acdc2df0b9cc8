"""A store in a bucket of S3 or GCS, or in a container of Azure."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import S3Store

from stream_svc.errors import UnavailableError
from stream_svc.lake.store import in_parallel
from stream_svc.lake.stores.clients import cause_of, client_at, says_no_such_object

_PAGE_KEYS = 100


class Bucket:
    def __init__(self, url: str) -> None:
        self._bucket = client_at(url)

    async def get(self, key: str) -> bytes | None:
        return await self._get(key, {})

    async def get_part(self, key: str, start: int, length: int) -> bytes | None:
        return await self._get(key, {"range": (start, start + length)})

    async def _get(self, key: str, options: Any) -> bytes | None:
        with _as_unavailable():
            try:
                answer = await self._bucket.get_async(key, options=options)
                return bytes(await answer.bytes_async())
            except FileNotFoundError as error:
                if not says_no_such_object(error):
                    raise
                return None

    async def size(self, key: str) -> int | None:
        with suppress(BaseError, OSError):
            return (await self._bucket.head_async(key))["size"]
        # The answer to a HEAD has no body to say what is wrong, and some gateways refuse it.
        return None if (data := await self.get(key)) is None else len(data)

    async def put_if_absent(self, key: str, data: bytes) -> bool:
        with _as_unavailable():
            try:
                await self._bucket.put_async(key, data, mode="create", use_multipart=False)
            except AlreadyExistsError as error:
                # From S3, that is a race that is not decided yet.
                if "409 Conflict" in str(error) and isinstance(self._bucket, S3Store):
                    raise
                return False
            return True

    async def copy(self, source: str, target: str) -> None:
        with _as_unavailable():
            await self._bucket.copy_async(source, target)

    async def delete(self, keys: Sequence[str]) -> None:
        with _as_unavailable():
            if keys and isinstance(self._bucket, S3Store):
                await self._bucket.delete_async(keys)
            else:  # the others give up a whole batch at a key that is already gone
                await in_parallel(self._delete_one, keys)

    async def _delete_one(self, key: str) -> None:
        with suppress(FileNotFoundError):
            await self._bucket.delete_async(key)

    async def children(self, folder: str) -> list[str]:
        with _as_unavailable():
            found = await self._bucket.list_with_delimiter_async(folder or None)
        paths = [f"{path}/" for path in found["common_prefixes"]]
        paths += [entry["path"] for entry in found["objects"]]
        return sorted(path.removeprefix(f"{folder}/") for path in paths if path != folder)

    async def page(self, folder: str, after: str = "") -> tuple[list[str], bool]:
        listing = self._bucket.list(folder, offset=after or None, chunk_size=_PAGE_KEYS)
        with _as_unavailable():
            async for entries in listing:
                return [entry["path"] for entry in entries], len(entries) < _PAGE_KEYS
        return [], True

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
