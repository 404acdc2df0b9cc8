"""The settings of `publish`."""

import re
from typing import Annotated

from pydantic import AfterValidator

from stream_svc.settings import types as t
from stream_svc.settings.base import LAKE, OutageSettings, setting


def _namespace(name: str) -> str:
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)+", name):
        raise ValueError(f"{name!r} is not CATALOG.NAMESPACE, such as default.batch")
    return name


class CopySettings(OutageSettings):
    lake: t.LakeUrl = setting(LAKE)
    delta: t.LakeUrl | None = setting("Keep a Delta table at URL/<table> for each table.", None)
    iceberg: Annotated[str, AfterValidator(_namespace), t.Shown("CATALOG.NAMESPACE")] | None = (
        setting("Keep Iceberg tables there. PyIceberg's configuration names the catalog.", None)
    )
    keep_snapshots: t.Duration = setting(
        "How long a copy's snapshot stays readable once a newer one has replaced it.", "1d"
    )


class PublishSettings(CopySettings):
    follow: bool = setting("Keep the copies level with the lake until stopped.", False)
    publish_interval: t.PositiveDuration = setting("With --follow, how often to look.", "2m")
