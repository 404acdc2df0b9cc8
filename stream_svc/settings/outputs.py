"""The settings of the pushed outputs, job sets and the compatibility profiles."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, TypeAdapter, model_validator

from stream_svc.errors import SettingsError
from stream_svc.settings import types as t
from stream_svc.settings.base import Settings, setting

PROFILES = ("jqueuer", "icecube", "condor-graphite", "armada")


class GraphiteAddress(NamedTuple):
    address: t.Address
    plaintext: bool


def _receiver(value: object) -> t.Address:
    text = str(value).strip().removeprefix("udp://")
    try:
        address: t.Address = TypeAdapter(t.Listen).validate_python(text)
        address.host.encode("idna")
    except ValueError:
        raise ValueError(f"{value!r} is not HOST:PORT") from None
    if text.startswith(":") or not address.port:
        raise ValueError(f"{value!r} needs a host and a port")
    return address


def _graphite(value: object) -> GraphiteAddress:
    scheme, _, address = str(value).strip().rpartition("://")
    if scheme not in ("", "tcp", "tcp+pickle", "tcp+text"):
        raise ValueError("it must be HOST:PORT for pickle, or tcp+text://HOST:PORT for plaintext")
    return GraphiteAddress(_receiver(address), plaintext=scheme == "tcp+text")


def _collector(url: str) -> str:
    if "@" in url:
        raise ValueError("give the login in OTEL_EXPORTER_OTLP_HEADERS, and not in the URL")
    try:
        is_installed = find_spec("opentelemetry.exporter.otlp.proto.http") is not None
    except ModuleNotFoundError:
        is_installed = False
    if not is_installed:
        raise ValueError("it needs the extra otlp: pip install '.[otlp]' in a clone")
    return url.removesuffix("/v1/metrics").removesuffix("/v1/traces")


def _profiles(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in set(names) - set(PROFILES):
        raise ValueError(f"{name!r} is not one of {', '.join(PROFILES)}")
    return names


class OutputSettings(Settings):
    graphite: (
        Annotated[GraphiteAddress, BeforeValidator(_graphite), t.Shown("HOST:PORT")] | None
    ) = setting(
        "Push metrics to Carbon's pickle port, or as plaintext to tcp+text://HOST:PORT.", None
    )
    dogstatsd: Annotated[t.Address, BeforeValidator(_receiver), t.Shown("HOST:PORT")] | None = (
        setting("Push metrics to a DogStatsD receiver.", None)
    )
    otlp: Annotated[t.HttpUrl, AfterValidator(_collector), t.Shown("URL")] | None = setting(
        "Push metrics as OTLP over HTTP, to a URL such as http://collector:4318.", None
    )
    otlp_traces: bool = setting("Also send each job to --otlp as a trace.", False)
    push_interval: t.PositiveDuration = setting("How often to push metrics.", "10s")
    replica: t.Name | None = setting(
        "This process's tag in pushed metrics. By default, HOST-PORT or HOST-ingest.", None
    )
    job_set_ttl: t.PositiveDuration = setting(
        "How long a job set's series stay once it has no open job.", "1h"
    )
    compat: Annotated[t.Names, AfterValidator(_profiles)] = setting(
        f"Also give the output of another system: {', '.join(PROFILES)}.", ()
    )
    jqueuer_max_series: t.Count = setting(
        "With --compat jqueuer, the most series to keep for jobs and tasks.", 250_000
    )
    icecube_sites: Annotated[Path, t.Shown("FILE")] | None = setting(
        "With --compat icecube, a TOML or JSON table of sites by resource name or domain.", None
    )

    @model_validator(mode="after")
    def _traces_have_a_collector(self) -> Self:
        if self.otlp_traces and not self.otlp:
            raise SettingsError("--otlp-traces needs --otlp")
        return self
