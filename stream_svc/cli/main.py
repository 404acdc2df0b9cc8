"""The commands. Each imports its machinery only when it runs, so that --help is quick."""

import asyncio
import gc
import os
import signal
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import click

from stream_svc import __version__
from stream_svc.cli.options import flags_of, settings_from
from stream_svc.errors import ServiceError, SettingsError
from stream_svc.settings.commands import DemoSettings, ForwardSettings, IngestSettings, RunSettings


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="stream-svc")
def commands() -> None:
    """Batch job events from Kafka to live metrics and an exactly-once Parquet lake."""


@commands.command()
@flags_of(DemoSettings)
def demo(**flags: Any) -> None:
    """Try it: a simulated cluster, an embedded broker and the real service."""
    settings = settings_from(DemoSettings, flags)
    from stream_svc.demo.show import run_demo

    asyncio.run(run_demo(settings, click.echo))


@commands.command()
@flags_of(RunSettings)
def run(**flags: Any) -> None:
    """Consume events from Kafka, serve metrics and write the lake."""
    settings = settings_from(RunSettings, flags)
    from stream_svc import app

    asyncio.run(app.run(settings))


@commands.command()
@click.argument("files", nargs=-1, required=True)
@flags_of(IngestSettings)
def ingest(files: tuple[str, ...], **flags: Any) -> None:
    """Import files of events into the lake, with no broker. - is stdin."""
    settings = settings_from(IngestSettings, flags)
    from stream_svc import app
    from stream_svc.cli.summaries import report_import
    from stream_svc.files.progress import Display

    with Display() as display:
        _exit_on_ctrl_c(display.close)
        read, imported = asyncio.run(app.ingest(settings, list(files), display))
    report_import(read, imported, settings)


@commands.command()
@click.argument("sources", nargs=-1, required=True)
@flags_of(ForwardSettings)
def forward(sources: tuple[str, ...], **flags: Any) -> None:
    """Send files of events to Kafka. - is stdin."""
    settings = settings_from(ForwardSettings, flags)
    from stream_svc import app
    from stream_svc.cli.summaries import report_forwarding
    from stream_svc.files.progress import Display

    with Display() as display:
        _exit_on_ctrl_c(display.close)
        read, forwarder = asyncio.run(app.forward(settings, list(sources), display))
    report_forwarding(read, forwarder, settings)


def main() -> None:
    # A poll makes tens of thousands of short-lived objects, and none of them is in a cycle.
    gc.set_threshold(100_000)
    try:
        commands(prog_name="stream-svc")
    except ServiceError as error:
        click.echo(f"Error: {error}", err=True)
        _exit(2 if isinstance(error, SettingsError) else 1)
    except SystemExit as done:
        _exit(int(done.code or 0))


def _exit_on_ctrl_c(tidy_up: Callable[[], None]) -> None:
    """At once, which is safe at any point. asyncio would wait for a read of stdin to return."""

    def interrupted(*_: object) -> None:
        tidy_up()
        os.write(2, b"Interrupted. To finish, run the same command again.\n")
        os._exit(128 + signal.SIGINT)

    signal.signal(signal.SIGINT, interrupted)


def _exit(status: int) -> NoReturn:
    if "obstore" in sys.modules:
        # Its threads abort the process if one calls into Python while that is shutting down.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)
