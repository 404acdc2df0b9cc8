"""The commands. Each imports its machinery only when it runs, so that --help is quick."""

import asyncio
import gc
import os
import signal
from importlib.util import find_spec
from typing import Any

import click

from stream_svc import __version__
from stream_svc.cli import maintenance, query
from stream_svc.cli.bill import bill
from stream_svc.cli.options import flags_of, settings_from
from stream_svc.cli.process import exit_with, interruptible_display, share_one_heap
from stream_svc.cli.publish import publish
from stream_svc.errors import ServiceError, SettingsError
from stream_svc.settings.commands import (
    DemoSettings,
    ForwardSettings,
    IngestSettings,
    RunSettings,
    SimulateSettings,
)
from stream_svc.settings.preview import PreviewSettings
from stream_svc.settings.serve import ServeSettings


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="stream-svc")
def commands() -> None:
    """Batch job events from Kafka to live metrics and an exactly-once Parquet lake."""


@commands.command()
@flags_of(DemoSettings)
def demo(**flags: Any) -> None:
    """Try the service on a simulated cluster, with no Kafka."""
    settings = settings_from(DemoSettings, flags)
    if not find_spec("confluent_kafka"):
        raise SettingsError(
            "the image leaves out the demo's broker: use `simulate` with the Compose file, "
            "or pip install . in a clone"
        )
    from stream_svc.demo.command import run_demo

    asyncio.run(run_demo(settings, click.echo))


@commands.command()
@flags_of(SimulateSettings)
def simulate(**flags: Any) -> None:
    """Send the demo's simulated jobs to a real Kafka topic."""
    settings = settings_from(SimulateSettings, flags)
    from stream_svc.demo.simulate import produce

    events = asyncio.run(produce(settings))
    click.echo(f"Sent {events:,} events to {settings.topic}.", err=True)


@commands.command()
@flags_of(RunSettings)
def run(**flags: Any) -> None:
    """Consume events from Kafka, serve metrics and write the lake."""
    settings = settings_from(RunSettings, flags)
    share_one_heap()
    from stream_svc.service import command

    asyncio.run(command.run(settings))


@commands.command()
@click.argument("files", nargs=-1, required=True)
@click.option(
    "--replace", metavar="ID", type=int, help="Undo that import in the same step as this one."
)
@click.option("--dry-run", is_flag=True, help="Say what would be added and changed, and stop.")
@flags_of(IngestSettings)
def ingest(files: tuple[str, ...], replace: int | None, dry_run: bool, **flags: Any) -> None:
    """Import files into the lake, with no broker.

    The FILES hold events or a scheduler's own records, and may be plain, gzip or zstd. - is stdin.
    What the lake already has is left out, so files may come in any order, and again.
    """
    settings = settings_from(IngestSettings, flags)
    share_one_heap()
    from stream_svc.cli.input_summary import report_import
    from stream_svc.ingest import command

    with interruptible_display() as display:
        importing = command.ingest(
            settings, list(files), display, replaces=replace, dry_run=dry_run
        )
        read, imported = asyncio.run(importing)
    report_import(read, imported, settings, dry_run=dry_run)


@commands.command()
@click.argument("sources", nargs=-1, required=True)
@flags_of(ForwardSettings)
def forward(sources: tuple[str, ...], **flags: Any) -> None:
    """Send a scheduler's files or live feed to Kafka.

    \b
    Each of the SOURCES is one of:
      FILE, or - for stdin
      kafka://HOST:PORT/TOPIC[,TOPIC], or kafka:///TOPIC at --brokers
      redis://... or amqp://..., a Celery broker
      poll:slurm or poll:htcondor
    """
    settings = settings_from(ForwardSettings, flags)
    from stream_svc.cli.input_summary import report_forwarding
    from stream_svc.forward import command

    with interruptible_display() as display:
        forwarded = asyncio.run(command.forward(settings, list(sources), display))
    report_forwarding(forwarded, settings)


@commands.command()
@click.argument("file", required=False)
@flags_of(PreviewSettings)
def preview(file: str | None, **flags: Any) -> None:
    """Show what a file or a topic would come to, and write nothing.

    Give a FILE, or - for stdin, or --brokers and --topic. It shows some records beside their
    events, the jobs that result, and what is skipped or rejected. For records that are not job
    events, it prints a starter for --mapping.
    """
    settings = settings_from(PreviewSettings, flags)
    from stream_svc.cli.preview_view import report_preview
    from stream_svc.preview import command

    report_preview(asyncio.run(command.preview(settings, file)), settings)


@commands.command()
@flags_of(ServeSettings)
def serve(**flags: Any) -> None:
    """Serve a read-only site on the lake, with an API and metrics."""
    settings = settings_from(ServeSettings, flags)
    share_one_heap()
    from stream_svc.serve import command

    asyncio.run(command.serve(settings))


commands.commands.update(query.commands.commands)
commands.commands.update(maintenance.commands.commands)
commands.add_command(bill)
commands.add_command(publish)


def main() -> None:
    # A poll makes tens of thousands of short-lived objects, and none of them is in a cycle.
    gc.set_threshold(100_000)
    if os.getpid() == 1:  # a container's first process gets no signal that it does not handle
        signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    try:
        commands(prog_name="stream-svc")
    except ServiceError as error:
        click.echo(f"Error: {error}", err=True)
        exit_with(2 if isinstance(error, SettingsError) else 1)
    except SystemExit as done:
        exit_with(int(done.code or 0))
