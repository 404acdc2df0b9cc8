"""Loads what --mapping names: files, and the mappings that ship with the service."""

import codecs
from pathlib import Path

from stream_svc.codecs.decoder import Mappings
from stream_svc.errors import SettingsError
from stream_svc.files.opening import UTF_16_MARKS
from stream_svc.settings.base import ReadingSettings

SHIPPED = Path(__file__).parents[1] / "mappings"


def mappings_of(settings: ReadingSettings) -> Mappings:
    """Raises SettingsError unless each can be used."""
    if not settings.mapping:
        return {}
    from stream_svc.codecs.mapping.query import SqlMapping  # DuckDB is slow to load, and large

    loaded = {
        name: SqlMapping(
            name, text_of(name), settings.timezone, quotes_values=settings.reject_payloads
        )
        for name in dict.fromkeys(settings.mapping.values())
    }
    return {topic: loaded[name] for topic, name in settings.mapping.items()}


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.sql"))


def text_of(name: str) -> str:
    """A shipped name means the same in every folder. ./NAME is a file."""
    path = SHIPPED / f"{name}.sql" if name in shipped_names() else Path(name)
    try:
        data = path.read_bytes()
        text = codecs.decode(data, "utf-16" if data.startswith(UTF_16_MARKS) else "utf-8-sig")
    except OSError as error:
        raise SettingsError(
            f"--mapping {name}: cannot read it: {error.strerror}. Give a file of SQL, or one of "
            f"the shipped mappings: {', '.join(shipped_names())}."
        ) from None
    except UnicodeError as error:
        raise SettingsError(f"--mapping {name}: save it as UTF-8: {error}") from None
    return text.replace("\r\n", "\n")
