"""`serve` in this process, on a thread of its own."""

import asyncio
import csv
import io
import json
import threading
from contextlib import AsyncExitStack, contextmanager
from http.client import HTTPConnection
from urllib.parse import urljoin

from stream_svc.serve.command import site
from stream_svc.settings.serve import ServeSettings
from tests.query.lakes import NOW

SITE_FILE = """
currency = "EUR"
administrators = ["root"]
managers = { biology = ["cy"] }
rate = [{ cpu_hour = 0.5, gpu_hour = 2 }]
budget = [
    { account = "biology", period = "2026-10", amount = 100 },
    { account = "physics", period = "2026", cpu_hours = 1000 },
]
"""


class Site:
    def __init__(self, address, copy_all):
        self.address, self.url, self.copy_all = address, f"http://{address}", copy_all

    def ask(self, path, *headers, method="GET", source="127.0.0.1"):
        connection = HTTPConnection(*self.address, source_address=(source, 0))
        try:
            connection.putrequest(method, path)
            for header in headers:
                connection.putheader(*header)
            connection.endheaders()
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def text(self, path, user=None):
        status, text = self.ask(path, *[("X-User", user)] * bool(user))
        assert status == 200, text
        return text

    def json(self, path, user=None):
        return json.loads(self.text(path, user))

    def csv(self, path, user=None):
        return list(csv.DictReader(io.StringIO(self.text(path, user))))

    def pages(self, path):
        while path:
            page = self.json(path)
            yield page["rows"]
            path = page["next"] and urljoin(path, page["next"])

    def job_ids(self, query="", user=None):
        return [row["job_id"] for row in self.json(f"/api/jobs?{query}", user)["rows"]]


@contextmanager
def serving(lake, **given):
    settings = ServeSettings(lake=str(lake), http="127.0.0.1:0", **{"now": NOW} | given)
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def run(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    try:
        address, reader = run(stack.enter_async_context(site(settings)))
        run(reader.copy_all())
        yield Site(address, lambda: run(reader.copy_all()))
    finally:
        run(stack.aclose())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
