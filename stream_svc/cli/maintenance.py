"""The commands that check and tidy the lake."""

import asyncio
from functools import partial
from typing import Any

import click

from stream_svc.cli.options import flags_of, settings_from
from stream_svc.cli.process import exit_on_ctrl_c
from stream_svc.settings.maintenance import CompactSettings, VerifySettings

commands = click.Group()


@commands.command()
@flags_of(VerifySettings)
def verify(**flags: Any) -> None:
    """Account for every record and file of the lake. Exit 1 if any problem is found."""
    settings = settings_from(VerifySettings, flags)
    from stream_svc.cli.maintenance_summary import report_verification
    from stream_svc.files.progress import Display
    from stream_svc.maintenance import command

    with Display() as display:
        exit_on_ctrl_c(display.close)
        report = asyncio.run(command.verify(settings, partial(display.bar, "Verifying")))
    report_verification(report, settings)


@commands.command()
@flags_of(CompactSettings)
def compact(**flags: Any) -> None:
    """Merge the lake's small files into a few sorted ones. Safe beside running replicas."""
    settings = settings_from(CompactSettings, flags)
    from stream_svc.cli.maintenance_summary import report_compaction
    from stream_svc.files.progress import Display
    from stream_svc.maintenance import command

    with Display() as display:
        exit_on_ctrl_c(display.close)
        compacted = asyncio.run(command.compact(settings, partial(display.bar, "Compacting")))
    report_compaction(compacted)
