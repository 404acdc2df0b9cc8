"""The page at `/`, in headless Chromium against the real service."""

import asyncio
import json
import re
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.request import ProxyHandler, build_opener

import pytest
from playwright.sync_api import expect

from stream_svc.metrics.exporters.http import serving
from stream_svc.settings.types import Address
from tests.support.commands import Service
from tests.support.events import T0, event, produce
from tests.testbed.browser import browser, visit
from tests.testbed.process import http_get

HOSTILE = "</td><img src=x onerror=alert(1)>{{7*7}}\u202e"
DIRECT = build_opener(ProxyHandler({}))
expect.set_options(timeout=60_000)


@contextmanager
def proxy_to(service):
    """Serves it under /team/svc, with or without a slash after that. Yields that URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = 502, {"Content-Type": "text/html"}, b"Bad gateway"
            path = self.path.removeprefix("/team/svc")
            if path != self.path and service.child.poll() is None:
                with DIRECT.open(f"http://{service.address}{path or '/'}") as answer:
                    status, headers, body = answer.status, answer.headers, answer.read()
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/team/svc"
        finally:
            server.shutdown()


def rows(page, table):
    headings = page.locator(f"#{table} th").all_text_contents()
    cells = (
        row.locator("td").all_text_contents() for row in page.locator(f"#{table} tbody tr").all()
    )
    return [dict(zip(headings, row, strict=True)) for row in cells]


@pytest.fixture
def service(kafka, lake, tmp_path):
    topic = kafka.create_topic(partitions=2)
    with Service(kafka, topic, lake, tmp_path) as service:
        service.topic = topic
        yield service


def test_the_page_follows_the_service_through_events_and_a_restart(kafka, service):
    an_hour_ago = time.time() - 3600 - T0
    with browser() as chromium, proxy_to(service) as url, visit(chromium, url, width=390) as seen:
        page = seen.page
        expect(page.locator("h1")).to_have_text("This replica Ready")
        expect(page.locator("#queues")).to_contain_text("No job has been seen yet")
        assert page.get_by_role("link", name="metrics").evaluate("a => a.href") == f"{url}/metrics"

        submitted = [event("submitted", an_hour_ago, str(n), queue="gpu") for n in range(5)]
        started = [event("running", an_hour_ago + 100, str(n)) for n in range(3)]
        others = [event("failed", an_hour_ago + 200, "0"), event("held", 0, "x", queue=HOSTILE)]
        bad = [b"hunter2 is no event", json.dumps(event("running", cpu="hunter2")).encode()]
        bad.append(b"hunter2, again")
        produce(kafka, service.topic, [*submitted, *started, *others, *bad])
        expect(page.locator("#tile-running")).to_have_text("Running20 succeeded, 1 failed")
        expect(page.locator("#queues tbody tr")).to_have_count(2)
        expect(page.locator("#tile-rate")).to_contain_text("13 since the start")
        expect(page.locator("#tile-rate b")).not_to_have_text("-")
        expect(page.locator("#tile-lag b")).to_have_text("0")
        hostile, gpu = rows(page, "queues")
        assert (hostile["queue"], hostile["held"]) == (HOSTILE.replace("\u202e", r"\u202e"), "1")
        assert [gpu[name] for name in ("queued", "running", "median wait")] == ["2", "2", "≤ 2m"]
        assert re.fullmatch(r"1h( 0\dm)?", gpu["oldest queued"])
        expect(page.locator("#waits figcaption")).to_contain_text("a mean of 1m 40s")
        partitions = rows(page, "partitions")
        assert [row["partition"] for row in partitions] == [f"{service.topic}/{n}" for n in (0, 1)]
        assert all(row["last commit"].endswith(" ago") for row in partitions)
        assert [(row["reason"][:28], row["records"]) for row in rows(page, "rejects")] == [
            ("unknown encoding, starting …", "2"),
            ("cpu … must be a plain number", "1"),
        ]
        assert "hunter2" not in page.content() + service.get("/status.json")[1]
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        seen.assert_clean()

        with visit(chromium, f"{url}/", java_script_enabled=False, dark=True) as plain:
            assert [row["running"] for row in rows(plain.page, "queues")] == ["0", "2"]
            plain.assert_clean()

        service.terminate()
        expect(page.locator("#lost")).to_be_visible()
        expect(page.locator("#state")).to_have_text("No answer")
        assert len(rows(page, "queues")) == 2
        service.start()
        expect(page.locator("#state")).to_have_text("Ready")
        expect(page.locator("#lost")).to_be_hidden()
        assert all("Failed to load resource" in error for error in seen.errors)

        page.evaluate("document.body.innerHTML += '<img src=data:, onerror=document.title=1>'")
        service.wait_for(
            lambda: page.title() and any("Content Security Policy" in e for e in seen.errors),
            "the policy to block the handler",
        )


async def test_with_no_status_the_index_is_a_list_of_links():
    async with serving(Address("127.0.0.1", 0), None, list) as address:
        status, text = await asyncio.to_thread(http_get, f"http://{address}/")
        assert (await asyncio.to_thread(http_get, f"http://{address}/status.json"))[0] == 404
    assert (status, re.findall('<a href="(.*?)"', text)) == (200, ["metrics", "healthz", "readyz"])
