"""The settings of the commands that read the lake."""

from stream_svc.settings.base import Settings

COMMANDS: dict[str, type[Settings]] = {}
