"""One bucket behind Google Cloud Storage's XML API, which obstore uses.

It is a stand-in: fake-gcs-server has that API's reads, but neither its preconditions nor its copy.
"""

from aiohttp import web

from tests.testbed.fake_s3 import FakeS3, error


class FakeGcs(FakeS3):
    """`tokens` has the bearer tokens that it was sent."""

    SCHEME, COPY_SOURCE, IF_ABSENT = "gs", "x-goog-copy-source", "x-goog-if-generation-match"

    def __init__(self):
        super().__init__()
        self.endpoint, self.tokens = f"http://127.0.0.1:{self._port}", set()
        self.variables = {"STORAGE_EMULATOR_HOST": self.endpoint}

    async def _answer(self, request):
        self.tokens.add(request.headers.get("Authorization", "").removeprefix("Bearer "))
        return await super()._answer(request)

    def _delete(self, request, key, _):
        """One object a request, and a missing one is an error."""
        return web.Response(status=204) if self._remove(key) else error(404, "NoSuchKey")
