"""The command that keeps Delta and Iceberg copies of the lake's tables."""

import asyncio
from typing import TYPE_CHECKING, Any

import click

from stream_svc.cli.options import flags_of, settings_from
from stream_svc.cli.process import interruptible_display, say, share_one_heap
from stream_svc.errors import SettingsError
from stream_svc.settings.publish import CopySettings, PublishSettings

if TYPE_CHECKING:
    from stream_svc.publish.publisher import Published


@click.command()
@flags_of(PublishSettings)
def publish(**flags: Any) -> None:
    """Bring Delta or Iceberg copies of the tables level with the lake."""
    settings = settings_from(PublishSettings, flags)
    if not (settings.delta or settings.iceberg):
        raise SettingsError("give --delta URL, --iceberg CATALOG.NAMESPACE or both")
    share_one_heap()
    from stream_svc.publish import command

    if settings.follow:
        asyncio.run(command.follow(settings))
    else:
        publish_once(settings)


def publish_once(settings: CopySettings) -> None:
    from stream_svc.publish import command

    with interruptible_display():
        asyncio.run(command.publish(settings, _report))


def _report(tables: list["Published"]) -> None:
    for one in tables:
        line = f"{one.copy}: {one.rows:,} rows"
        if one.days:
            line += f"; days changed: {one.days:,}, rows written: {one.rows_written:,}"
        if one.files_deleted:
            line += f"; old files deleted: {one.files_deleted:,}"
        say(line if one.days or one.files_deleted else f"{line}; nothing new", on_stderr=False)
