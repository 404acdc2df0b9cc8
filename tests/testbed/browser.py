"""Headless Chromium, and a page that records what a clean page never does."""

import os
import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from playwright.sync_api import Page, sync_playwright

from tests.testbed.install import NotInstalledError, installed, once, run

NAMES = ("chromium", "chromium-browser", "google-chrome", "chromium-headless-shell")
QUIET = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)
OVERFLOWING = """[...document.querySelectorAll("html, .card, .scroll, tbody td")]
    .filter(one => one.scrollWidth > one.clientWidth + 1).map(one => one.outerHTML.slice(0, 99))"""
"""A script that lists what is wider than its place."""


def _on_path():
    return next(filter(None, map(shutil.which, NAMES)), None)


@once
def chromium():
    """Chromium needs too many system libraries to be unpacked without root."""
    if path := _on_path():
        return path
    if not (shutil.which("apt-get") and os.geteuid() == 0):
        raise NotInstalledError("install Chromium, such as with: sudo apt-get install chromium")
    apt = ["apt-get", "-o", "DPkg::Lock::Timeout=120"]
    unattended = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    run(*apt, "update")
    run(*apt, "install", "-y", "--no-install-recommends", "chromium", env=unattended)
    return _on_path()


@dataclass
class Visit:
    page: Page
    errors: list[str] = field(default_factory=list)
    """Console errors, uncaught exceptions, and dialogs, which only an injected script opens."""
    outside_requests: list[str] = field(default_factory=list)
    """Requests for anything but the visited file or server. They were blocked."""

    def assert_clean(self):
        assert self.errors == []
        assert self.outside_requests == []


@contextmanager
def browser():
    """Playwright runs an event loop in this thread: use it in plain tests, not async ones."""
    path = installed(chromium)
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=path, args=QUIET)
        try:
            yield launched
        finally:
            launched.close()


@contextmanager
def visit(launched, url, *, width=1280, height=900, dark=False, **context_options):
    """Opens the URL in a new profile of the browser, and yields once it has loaded."""
    context = launched.new_context(
        viewport={"width": width, "height": height},
        color_scheme="dark" if dark else "light",
        service_workers="block",
        **context_options,
    )
    context.set_default_timeout(120_000)  # a busy machine must not fail a test
    seen, home = Visit(context.new_page()), urlsplit(url)

    def let_through_or_block(route):
        asked = urlsplit(route.request.url)
        if asked[:2] == home[:2] and (home.scheme != "file" or asked.path == home.path):
            route.continue_()
        else:
            seen.outside_requests.append(route.request.url)
            route.abort()

    def on_console(message):
        if message.type == "error":
            seen.errors.append(message.text)

    def on_dialog(dialog):
        seen.errors.append(f"a dialog said: {dialog.message}")
        dialog.dismiss()

    context.route("**/*", let_through_or_block)
    seen.page.on("console", on_console)
    seen.page.on("pageerror", lambda error: seen.errors.append(str(error)))
    seen.page.on("dialog", on_dialog)
    try:
        seen.page.goto(url)
        yield seen
    finally:
        context.close()
