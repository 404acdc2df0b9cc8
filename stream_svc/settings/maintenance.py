"""The settings of the commands that check, merge and correct a lake.

What says which rows to remove is only ever a flag, so that no shared file or variable can set it.
The exception is `keep`, which the nightly maintenance needs.
"""

from datetime import date
from typing import Annotated, Literal

from pydantic import BeforeValidator

from stream_svc.settings import types as t
from stream_svc.settings.base import LAKE, OutageSettings, setting
from stream_svc.settings.commands import DecodingSettings, ThresholdSettings
from stream_svc.settings.publish import CopySettings


def date_of(value: object) -> str:
    try:
        return date.fromisoformat(str(value).strip()).isoformat()
    except ValueError:
        raise ValueError(f"{value!r} is not a date, such as 2026-01-31") from None


class LakeSettings(OutageSettings):
    lake: t.LakeUrl = setting(LAKE)


class VerifySettings(LakeSettings):
    first_date: Annotated[str, BeforeValidator(date_of), t.Shown("DATE")] | None = setting(
        "Check only the files and jobs of this date and later ones.", None
    )
    publish_wait: t.Duration = setting(
        "How long a publish or a rewrite may take before it counts as unfinished.", "15s"
    )


class CompactSettings(LakeSettings):
    older_than: t.Duration = setting("Merge only files written at least this long ago.", "1d")
    merge_memory: t.Size = setting(
        "The memory for one merge. The rows of a merged file take at most a quarter of it.", "1GiB"
    )


class ReplaySettings(LakeSettings, ThresholdSettings):
    pass


class RepairSettings(ReplaySettings, DecodingSettings):
    pass


class ImportsSettings(LakeSettings):
    output: Literal["table", "csv", "json"] = setting("How to print the rows.", "table")
    raw: bool = setting("In CSV, do not escape formulas and control characters.", False)


class ExpireSettings(LakeSettings):
    keep: t.Retention = setting("How long to keep a table's rows, such as events=90d.", ())


class MaintainSettings(
    ReplaySettings, ExpireSettings, CompactSettings, VerifySettings, CopySettings
):
    pass


COMMANDS: dict[str, type[LakeSettings]] = {
    "verify": VerifySettings,
    "compact": CompactSettings,
    "repair": RepairSettings,
    "imports": ImportsSettings,
    "imports undo": ReplaySettings,
    "expire": ExpireSettings,
    "erase": LakeSettings,
    "maintain": MaintainSettings,
}
