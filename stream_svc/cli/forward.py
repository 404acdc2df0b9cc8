"""The command that feeds Kafka."""

import asyncio
from typing import Any

import click

from stream_svc.cli.options import flags_of, settings_from
from stream_svc.cli.process import exit_on_ctrl_c
from stream_svc.settings.forward import ForwardSettings

commands = click.Group()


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
    from stream_svc.cli.forward_summary import report_forwarding
    from stream_svc.files.progress import Display
    from stream_svc.forward import command

    with Display() as display:
        exit_on_ctrl_c(display.close)
        outcome = asyncio.run(command.forward(settings, list(sources), display))
    report_forwarding(outcome, settings)
