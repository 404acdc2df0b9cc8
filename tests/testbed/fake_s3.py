"""One S3 bucket in memory, for answers that a real store gives too rarely, and for distance."""

import asyncio
import bisect
import re
import threading
import uuid
from collections import Counter
from urllib.parse import unquote

from aiohttp import web

from tests.testbed.process import free_port
from tests.testbed.seaweedfs import dummy_aws

_PAGE = 1000
_FOUND = {"ETag": '"0"', "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
_CONTENTS = (
    "<Contents><Key>{}</Key><LastModified>2026-01-01T00:00:00.000Z</LastModified>"
    '<ETag>"0"</ETag><Size>{}</Size><StorageClass>STANDARD</StorageClass></Contents>'
)


def error(status, code):
    body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"
    return web.Response(status=status, text=body)


def success():
    return web.Response(headers=_FOUND)


class FakeS3:
    """`intercept(call, key)` may give an answer, and the request then has no effect."""

    SCHEME, COPY_SOURCE, IF_ABSENT = "s3", "x-amz-copy-source", "If-None-Match"

    def __init__(self, delay_seconds=0):
        self._delay_seconds, self._port = delay_seconds, free_port()
        self.variables = dummy_aws(f"http://127.0.0.1:{self._port}")
        self.objects, self._sorted, self.calls = {}, [], Counter()
        self.bytes_read = Counter()  # by key
        self.intercept, self.has_put_if_absent = lambda call, key: None, True

    def new_lake(self):
        return f"{self.SCHEME}://lakes/{uuid.uuid4().hex[:10]}"

    def add(self, objects):
        self.objects |= objects
        self._sorted = sorted(self.objects)

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._runner = web.AppRunner(web.Application(client_max_size=2**30), access_log=None)
        self._runner.app.router.add_route("*", "/lakes{slash:/?}{key:.*}", self._answer)
        self._loop.run_until_complete(self._runner.setup())
        site = web.TCPSite(self._runner, "127.0.0.1", self._port, backlog=4096)
        self._loop.run_until_complete(site.start())
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _answer(self, request):
        key, body = request.match_info["key"], await request.read()
        put = "copy" if self.COPY_SOURCE in request.headers else "put"
        calls = {"GET": "get" if key else "list", "HEAD": "head", "PUT": put}
        call = calls.get(request.method, "delete")
        self.calls[call] += 1
        await asyncio.sleep(self._delay_seconds)
        if (planted := self.intercept(call, key)) is not None:
            return planted
        return getattr(self, f"_{call}")(request, key, body)

    def _get(self, request, key, _):
        if (data := self.objects.get(key)) is None:
            return error(404, "NoSuchKey")
        if request.method == "GET":
            self.bytes_read[key] += len(range(len(data))[request.http_range])
        if "Range" in request.headers:
            span = range(len(data))[request.http_range]
            where = {"Content-Range": f"bytes {span[0]}-{span[-1]}/{len(data)}"}
            return web.Response(status=206, body=data[request.http_range], headers=_FOUND | where)
        return web.Response(body=data, headers=_FOUND)

    _head = _get

    def _put(self, request, key, body):
        if key not in self.objects:
            bisect.insort(self._sorted, key)
        elif self.IF_ABSENT in request.headers and self.has_put_if_absent:
            return error(412, "PreconditionFailed")
        self.objects[key] = body
        return success()

    def _copy(self, request, key, _):
        source = unquote(request.headers[self.COPY_SOURCE]).lstrip("/").removeprefix("lakes/")
        if source not in self.objects:
            return error(404, "NoSuchKey")
        self._put(request, key, self.objects[source])
        return web.Response(text='<CopyObjectResult><ETag>"0"</ETag></CopyObjectResult>')

    def _delete(self, request, _, body):
        keys = re.findall("<Key>(.*?)</Key>", body.decode())
        for key in keys:
            self._remove(key)
        deleted = "".join(f"<Deleted><Key>{key}</Key></Deleted>" for key in keys)
        return web.Response(text=f"<DeleteResult>{deleted}</DeleteResult>")

    def _remove(self, key):
        if was_there := self.objects.pop(key, None) is not None:
            del self._sorted[bisect.bisect_left(self._sorted, key)]
        return was_there

    def _list(self, request, *_):
        query, keys, entries = request.query, self._sorted, []
        prefix = query.get("prefix", "")
        after = query.get("continuation-token") or query.get("start-after", "")
        at = max(bisect.bisect_right(keys, after), bisect.bisect_left(keys, prefix))
        while at < len(keys) and (key := keys[at]).startswith(prefix):
            if len(entries) == _PAGE:
                entries.append(f"<NextContinuationToken>{keys[at - 1]}</NextContinuationToken>")
                break
            name, slash, _ = key.removeprefix(prefix).partition("/")
            if slash and "delimiter" in query:
                entries.append(f"<CommonPrefixes><Prefix>{prefix}{name}/</Prefix></CommonPrefixes>")
                at = bisect.bisect_left(keys, f"{prefix}{name}0")  # the character after the slash
            else:
                entries.append(_CONTENTS.format(key, len(self.objects[key])))
                at += 1
        self.calls["listed keys"] += len(entries)
        return web.Response(text=f"<ListBucketResult>{''.join(sorted(entries))}</ListBucketResult>")
