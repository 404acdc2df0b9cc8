import asyncio
import io

import pyarrow.parquet as pq

from stream_svc.errors import UnavailableError
from stream_svc.lake.store import Store
from tests.support.rows import plain_rows

PAGE_KEYS = 4


class MemoryStore:
    """A Backend for speed and for faults. `before` and `after` are awaited around every call.

    It also serves as a Store that does not wait out an outage.
    """

    def __init__(self, objects=None):
        self.objects = {} if objects is None else objects

    async def before(self, call, key):
        await asyncio.sleep(0)

    async def after(self, call, key):
        pass

    async def _call(self, call, key, effect):
        await self.before(call, key)
        result = effect()
        await self.after(call, key)
        return result

    async def get(self, key):
        return await self._call("get", key, lambda: self.objects.get(key))

    async def get_part(self, key, start, length):
        return (data := await self.get(key)) and data[start : start + length]

    def __getattr__(self, name):
        return getattr(Store(self, lambda _: None, patience_seconds=0), name)

    async def size(self, key):
        def effect():
            return len(self.objects[key]) if key in self.objects else None

        return await self._call("size", key, effect)

    async def put_if_absent(self, key, data):
        def effect():
            absent = key not in self.objects
            self.objects.setdefault(key, data)
            return absent

        return await self._call("create", key, effect)

    async def copy(self, source, target):
        def effect():
            if source in self.objects:
                self.objects[target] = self.objects[source]
            return source in self.objects

        if not await self._call("copy", target, effect):
            raise UnavailableError(f"there is no {source}")

    async def page(self, folder, after=""):
        keys = [key for key in await self.list(folder) if key > after]
        return keys[:PAGE_KEYS], len(keys) <= PAGE_KEYS

    async def children(self, folder):
        def effect():
            prefix = f"{folder}/" if folder else ""
            below = [key.removeprefix(prefix) for key in self.objects if key.startswith(prefix)]
            return sorted({"".join(key.partition("/")[:2]) for key in below})

        return await self._call("children", folder, effect)

    async def list(self, folder):
        def effect():
            return sorted(key for key in self.objects if key.startswith(f"{folder}/"))

        return await self._call("list", folder, effect)

    async def delete(self, keys):
        await self._call("delete", "", lambda: [self.objects.pop(key, None) for key in keys])

    def rows(self, table, without=()):
        files = [data for key, data in sorted(self.objects.items()) if key.startswith(f"{table}/")]
        tables = (pq.ParquetFile(io.BytesIO(data)).read() for data in files)
        return [row for rows in tables for row in plain_rows(rows, without)]
