"""The settings of the commands that check and tidy the lake."""

from datetime import date
from typing import Annotated

from pydantic import BeforeValidator

from stream_svc.settings import types as t
from stream_svc.settings.base import LAKE, OutageSettings, Settings, setting


def _date(value: object) -> str:
    try:
        return date.fromisoformat(str(value).strip()).isoformat()
    except ValueError:
        raise ValueError(f"{value!r} is not a date, such as 2026-01-31") from None


class VerifySettings(OutageSettings):
    lake: t.LakeUrl = setting(LAKE)
    first_date: Annotated[str, BeforeValidator(_date), t.Shown("DATE")] | None = setting(
        "Check only the files of this date and later ones.", None
    )
    publish_wait: t.Duration = setting(
        "How long a publish or a compaction may take before it counts as unfinished.", "15s"
    )


class CompactSettings(OutageSettings):
    lake: t.LakeUrl = setting(LAKE)
    older_than: t.Duration = setting("Merge only files written at least this long ago.", "1d")
    merge_memory: t.Size = setting(
        "The memory for one merge. The rows of a merged file take at most a quarter of it.", "1GiB"
    )


COMMANDS: dict[str, type[Settings]] = {"verify": VerifySettings, "compact": CompactSettings}
