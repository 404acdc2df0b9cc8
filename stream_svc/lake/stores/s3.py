"""A store in an S3 bucket."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from obstore.exceptions import AlreadyExistsError, BaseError

from stream_svc.errors import UnavailableError
from stream_svc.lake.stores.s3_client import bucket_at, cause_of

_PAGE_KEYS = 100


class S3Bucket:
    def __init__(self, url: str) -> None:
        self._bucket = bucket_at(url)

    async def get(self, key: str) -> bytes | None:
        with _as_unavailable():
            try:
                return bytes(await (await self._bucket.get_async(key)).bytes_async())
            except FileNotFoundError as error:
                # A missing bucket is a 404 too, and so is a proxy's answer while the store is away.
                if "NoSuchKey" not in str(error):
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
                if "409 Conflict" in str(error):  # a race that is not decided yet
                    raise
                return False
            return True

    async def copy(self, source: str, target: str) -> None:
        with _as_unavailable():
            await self._bucket.copy_async(source, target)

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
