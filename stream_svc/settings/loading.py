"""Merges flags, STREAM_SVC_* variables and the TOML file, in that order of precedence."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_origin

from pydantic import SecretStr, ValidationError
from pydantic.fields import FieldInfo

from stream_svc.errors import SettingsError
from stream_svc.settings import maintenance, query
from stream_svc.settings.base import Settings
from stream_svc.settings.bill import BillSettings
from stream_svc.settings.commands import (
    DemoSettings,
    ForwardSettings,
    IngestSettings,
    RunSettings,
    SimulateSettings,
)
from stream_svc.settings.preview import PreviewSettings
from stream_svc.settings.publish import PublishSettings
from stream_svc.settings.serve import ServeSettings
from stream_svc.settings.types import Shown, nearest

COMMANDS: dict[str, type[Settings]] = {
    "run": RunSettings,
    "ingest": IngestSettings,
    "forward": ForwardSettings,
    "preview": PreviewSettings,
    "demo": DemoSettings,
    "simulate": SimulateSettings,
    **query.COMMANDS,
    "bill": BillSettings,
    "serve": ServeSettings,
    **maintenance.COMMANDS,
    "publish": PublishSettings,
}


S = TypeVar("S", bound=Settings)
PREFIX = "STREAM_SVC_"
# One file and one environment may serve several commands.
_ALL_NAMES = sorted({name for model in COMMANDS.values() for name in model.model_fields})
# Kubernetes sets these in every pod of a namespace that has a Service named stream-svc.
_SET_BY_KUBERNETES = re.compile(r"(\w+_)?(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT(_\d+_\w+)?)")


class _Given(NamedTuple):
    value: Any
    origin: str


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def is_secret(field: FieldInfo) -> bool:
    """A secret has no flag: other users of a machine can read every command line."""
    return SecretStr in (field.annotation, *get_args(field.annotation))


def shown_as(field: FieldInfo) -> Shown | None:
    """None for a switch."""
    pending = [*field.metadata, field.annotation]
    for part in pending:
        if isinstance(part, Shown):
            return part
        if get_origin(part) is Literal:
            return Shown("|".join(get_args(part)))
        pending.extend(get_args(part))
    return None


def load_settings(model: type[S], flags: Mapping[str, Any], environment: Mapping[str, str]) -> S:
    """`flags` has only those that were given, `config` among them."""
    config = flags.get("config") or environment.get(f"{PREFIX}CONFIG")
    given = (
        (_from_file(Path(config)) if config else {})
        | _from_environment(environment)
        | {name: _Given(value, flag_of(name)) for name, value in flags.items()}
    )
    try:
        return model(**{name: given[name].value for name in given.keys() & model.model_fields})
    except ValidationError as invalid:
        problems = [_problem(error, given) for error in invalid.errors()]
        raise SettingsError("\n".join(problems)) from None


def _from_file(path: Path) -> dict[str, _Given]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"cannot read the config file {path}: {error.strerror}") from None
    except ValueError as error:
        raise SettingsError(f"the config file {path} is not valid TOML: {error}") from None
    given = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in _ALL_NAMES:
            hint = f"did you mean {nearest(name, _ALL_NAMES)}?"
            if isinstance(value, dict):
                hint = "settings go at the top level, not in a table."
            raise SettingsError(f"unknown setting {key!r} in {path}: {hint}")
        given[name] = _Given(value, f"{key} in {path}")
    return given


def _from_environment(environment: Mapping[str, str]) -> dict[str, _Given]:
    given = {}
    for variable, value in environment.items():
        suffix = variable.removeprefix(PREFIX)
        if suffix in (variable, "CONFIG") or _SET_BY_KUBERNETES.fullmatch(suffix):
            continue
        if (name := suffix.lower()) not in _ALL_NAMES:
            hint = PREFIX + nearest(name, [*_ALL_NAMES, "config"]).upper()
            raise SettingsError(f"unknown setting {variable}: did you mean {hint}?")
        if value:
            given[name] = _Given(value, variable)
    return given


def _problem(error: Any, given: dict[str, _Given]) -> str:
    message: str = error["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    if not error["loc"]:
        return message
    name = error["loc"][0]
    if name not in given:
        return f"{flag_of(name)} is required (or {PREFIX}{name.upper()}, or {name} in --config)"
    return f"{given[name].origin}: {message}"
