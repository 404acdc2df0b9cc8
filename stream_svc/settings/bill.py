"""The settings of `bill`."""

from typing import Any, Literal

from stream_svc.settings import types as t
from stream_svc.settings.base import LAKE, Settings, setting
from stream_svc.settings.query import QuerySettings, Time
from stream_svc.settings.site import SiteFile

_OF_QUERY: dict[str, Any] = QuerySettings.model_fields


class BillSettings(Settings):
    lake: t.LakeUrl = setting(LAKE)
    site: SiteFile = setting("The site file, with the rates.")
    by: t.Names = setting("What a bill has a row for, such as owner or faculty.", "account")
    output: Literal["table", "csv", "json"] = _OF_QUERY["output"]
    adjustments: bool = setting("List the bill's adjustments by job instead.", False)
    close: bool = setting("Store the bill in the lake, for ever. Only as a flag.", False)
    force: bool = setting("Close a bill even if it is incomplete. Only as a flag.", False)
    cluster: t.Choices = _OF_QUERY["cluster"]
    queue: t.Choices = _OF_QUERY["queue"]
    account: t.Choices = _OF_QUERY["account"]
    owner: t.Choices = _OF_QUERY["owner"]
    job_set: t.Choices = _OF_QUERY["job_set"]
    raw: bool = _OF_QUERY["raw"]
    now: Time | None = _OF_QUERY["now"]
    memory_limit: t.Size = _OF_QUERY["memory_limit"]
