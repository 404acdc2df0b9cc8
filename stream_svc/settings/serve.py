"""The settings of `serve`, and the parameters of a request to it."""

from contextlib import suppress
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, model_validator

from stream_svc.settings import types as t
from stream_svc.settings.base import LAKE, SITE_HTTP, Settings, setting
from stream_svc.settings.query import SearchSettings, Time
from stream_svc.settings.site import SiteFile


def _networks(value: object) -> list[IPv4Network | IPv6Network]:
    try:
        return [ip_network(text, strict=False) for text in t.items(value)]
    except ValueError:
        raise ValueError("it takes an IP address or a network, such as 10.0.0.0/24") from None


Networks = Annotated[
    tuple[IPv4Network | IPv6Network, ...],
    BeforeValidator(_networks),
    t.Shown("ADDRESS", repeatable=True),
]
Header = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$"), t.Shown("NAME")]


class ServeSettings(Settings):
    lake: t.LakeUrl = setting(LAKE)
    site: SiteFile | None = setting(
        "The site file, with rates, budgets, administrators and managers.", None
    )
    http: t.Listen = setting("Where to serve the site.", SITE_HTTP)
    user_header: Header | None = setting(
        "The header in which a login proxy names the visitor, who then sees only their own jobs.",
        None,
    )
    trusted_proxy: Networks = setting("The login proxy's IP address, or its network.", ())
    timezone: t.Zone | None = setting(
        "The zone of dates and times. By default the site file's, or UTC.", None
    )
    now: Time | None = setting("Count open jobs up to this time, not the present.", None)
    memory_limit: t.Size = setting(
        "The memory that DuckDB may use for all requests together, before it spills to disk.",
        "384MiB",
    )

    @property
    def zone(self) -> ZoneInfo:
        return self.timezone or (self.site.timezone if self.site else ZoneInfo("UTC"))

    @property
    def is_on_loopback(self) -> bool:
        with suppress(ValueError):
            return ip_address(self.http.host).is_loopback
        return self.http.host == "localhost"

    @model_validator(mode="after")
    def _login_is_whole(self) -> Self:
        if bool(self.user_header) != bool(self.trusted_proxy):
            raise ValueError(
                "--user-header and --trusted-proxy go together: the header names the visitor, and "
                "is believed only from the proxy's address"
            )
        return self


class Parameters(SearchSettings):
    """Each route takes only some. Those that are also flags mean the same."""

    by: t.Names = ()
    limit: Annotated[int, Field(gt=0, le=1000)] | None = None
    after: str | None = None
    output: Literal["json", "csv"] = "json"
    csv: str | None = None
    """One table of a page."""
    id: Annotated[str, BeforeValidator(str.strip)] | None = None
