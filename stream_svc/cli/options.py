"""Makes a command's flags from its settings."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import click
from pydantic.fields import FieldInfo

from stream_svc.errors import SettingsError
from stream_svc.settings.base import Settings
from stream_svc.settings.loading import PREFIX, flag_of, is_secret, load_settings, shown_as

S = TypeVar("S", bound=Settings)
F = TypeVar("F", bound=Callable[..., Any])


def in_help_order(model: type[Settings]) -> list[tuple[str, FieldInfo]]:
    """Those with a flag: the required first, then the command's own, then the shared ones."""
    names = [name for base in model.__mro__ for name in vars(base).get("__annotations__", ())]
    fields = sorted(
        (item for item in model.model_fields.items() if not is_secret(item[1])),
        key=lambda item: names.index(item[0]) if item[0] in names else len(names),
    )
    return sorted(fields, key=lambda item: not item[1].is_required())


def default_text(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    return "" if field.default in (None, (), False) else str(field.default)


def flags_of(model: type[Settings]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        help_text = "A TOML file of settings. Flags and STREAM_SVC_* variables take precedence."
        command = click.option("--config", metavar="FILE", help=help_text)(command)
        for name, field in reversed(in_help_order(model)):
            command = _option(name, field)(command)
        for name, field in model.model_fields.items():
            if is_secret(field):
                command = click.option(
                    flag_of(name), hidden=True, expose_value=False, callback=_refuse_secret
                )(command)
        return command

    return decorate


def settings_from(model: type[S], flags: dict[str, Any], *, with_logs: bool = True) -> S:
    given = {name: value for name, value in flags.items() if value not in (None, ())}
    settings = load_settings(model, given, os.environ)
    if with_logs:
        from stream_svc.logs import configure_logs

        configure_logs(settings.log_level, settings.log_format)
    return settings


def _refuse_secret(_: click.Context, option: click.Parameter, value: str | None) -> None:
    if value is not None:
        raise SettingsError(
            f"{option.opts[0]} is not a flag, because others can read a command line: "
            f"set {PREFIX}{str(option.name).upper()}, or give {option.opts[0]}-file"
        )


def _option(name: str, field: FieldInfo) -> Callable[[F], F]:
    flag, shown, default = flag_of(name), shown_as(field), default_text(field)
    if shown is None:
        return click.option(f"{flag}/--no-{flag[2:]}", default=None, help=field.description)
    notes = ", ".join(filter(None, [default, "repeatable" * shown.repeatable]))
    help_text = f"{field.description}  [{notes}]" if notes else field.description
    return click.option(flag, metavar=shown.metavar, multiple=shown.repeatable, help=help_text)
