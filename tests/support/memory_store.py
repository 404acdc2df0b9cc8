import asyncio
import io

import pyarrow.parquet as pq

from tests.support.rows import plain_rows


class MemoryStore:
    """A Store for speed and for faults. `before` and `after` are awaited around every call."""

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

    async def create(self, key, data):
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

        return await self._call("copy", target, effect)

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
