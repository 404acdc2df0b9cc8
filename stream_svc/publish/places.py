"""Where a copy may be."""

from pathlib import Path

from stream_svc.errors import SettingsError
from stream_svc.lake.stores.clouds import cloud_of
from stream_svc.model.tables import STORED_TABLES


def absolute(url: str) -> str:
    if cloud_of(url):
        return url.rstrip("/")
    return str(Path(url.removeprefix("file:")).expanduser().resolve())


def check_is_apart(location: str, lake: str) -> None:
    """In one of the lake's own folders, each would take the other's files for strays."""
    copy, lake = f"{absolute(location)}/", absolute(lake)
    own = tuple(f"{lake}/{name}/" for name in (*STORED_TABLES, "_meta"))
    if copy.startswith(own) or f"{lake}/".startswith(copy):
        raise SettingsError(f"{location} would be among the lake's own files: publish elsewhere")
