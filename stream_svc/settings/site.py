"""The site file: prices, capacity, budgets, and who may see what."""

import difflib
import tomllib
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from stream_svc.errors import SettingsError
from stream_svc.model.lifecycle import EVENTS, IN_A_RUN, STATE_AFTER
from stream_svc.settings import types as t
from stream_svc.settings.accounts import Accounts, read_accounts, text_of
from stream_svc.settings.periods import Stretch, stretch_of

MATCHED = ("cluster", "queue", "account", "priority_class", "gpu_type")
RESOURCES = ("cpu", "gpu", "gib", "node", "billing")
"""Each has a price, such as `cpu_hour`, and a sum, such as `cpu_hours`."""
KNOWN_ENDINGS = (
    *("node_failure", "oom", "timeout", "signal", "error", "lost", "resized"),
    *(name for name, e in EVENTS.items() if e in STATE_AFTER and STATE_AFTER[e] not in IN_A_RUN),
)
"""The reasons and outcomes that the product itself gives. Producers may send other reasons."""


def _days(value: object) -> Stretch:
    stretch = stretch_of(value)
    if stretch.start == stretch.end:
        raise ValueError("it must be a date with no time, such as 2026-07-01")
    return stretch


def _accounts(value: object, info: ValidationInfo) -> Accounts:
    if not isinstance(value, str):
        raise ValueError('it must name a CSV file, such as "accounts.csv"')
    return read_accounts((info.context or Path()) / Path(value).expanduser())


Days = Annotated[Stretch, PlainValidator(_days)]
Amount = Annotated[Decimal, Field(ge=0, lt=10**15)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)


class _Dated(_Table):
    first: Days | None = Field(default=None, alias="from")

    @property
    def first_day(self) -> date:
        return self.first.start.date() if self.first else date(1970, 1, 1)


class Rate(_Dated):
    cluster: t.Choices = ()
    queue: t.Choices = ()
    account: t.Choices = ()
    priority_class: t.Choices = ()
    gpu_type: t.Choices = ()
    cpu_hour: Amount = Decimal(0)
    gpu_hour: Amount = Decimal(0)
    gib_hour: Amount = Decimal(0)
    node_hour: Amount = Decimal(0)
    billing_hour: Amount = Decimal(0)

    @field_validator(*MATCHED)
    @classmethod
    def _names_something(cls, values: tuple[str, ...]) -> tuple[str, ...]:
        if not values:
            raise ValueError("it must not be empty: leave it out to match everything")
        return values

    @property
    def prices(self) -> tuple[Decimal, ...]:
        return tuple(getattr(self, f"{resource}_hour") for resource in RESOURCES)

    @property
    def conditions(self) -> dict[str, tuple[str, ...]]:
        return {name: values for name in MATCHED if (values := getattr(self, name))}


class Capacity(_Dated):
    cluster: t.Name | None = None
    queue: t.Name | None = None
    cpu: Amount | None = None
    gpu: Amount | None = None

    @model_validator(mode="after")
    def _has_a_size(self) -> Self:
        if self.cpu is None and self.gpu is None:
            raise ValueError("it needs cpu, gpu or both")
        return self


class Budget(_Dated):
    account: t.Name
    period: Days | None = None
    to: Days | None = None
    amount: Amount | None = None
    cpu_hours: Amount | None = None
    gpu_hours: Amount | None = None
    gib_hours: Amount | None = None
    node_hours: Amount | None = None
    billing_hours: Amount | None = None

    @property
    def limits(self) -> dict[str, Decimal]:
        """By the column of usage that each limits."""
        limits = {"cost": self.amount} | {
            f"{r}_hours": getattr(self, f"{r}_hours") for r in RESOURCES
        }
        return {name: limit for name, limit in limits.items() if limit is not None}

    @property
    def days(self) -> tuple[date, date]:
        """The first and the last."""
        first, last = self.period or self.first, self.period or self.to
        if not first or not last or (self.period and (self.first or self.to)):
            raise ValueError('it needs either a period, such as "2026-Q3", or both from and to')
        return first.start.date(), last.end.date() - timedelta(days=1)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.days[0] > self.days[1]:
            raise ValueError("from must not be later than to")
        if not self.limits:
            raise ValueError("it needs an amount, or hours such as cpu_hours or gpu_hours")
        return self


class Site(_Table):
    currency: t.Name | None = None
    timezone: t.Zone = ZoneInfo("UTC")
    accounts: Annotated[Accounts, PlainValidator(_accounts)] = Accounts()
    free: t.Choices = ()
    administrators: t.Choices = ()
    managers: dict[str, t.Choices] = {}
    """By account."""
    rates: tuple[Rate, ...] = Field(default=(), alias="rate")
    capacities: tuple[Capacity, ...] = Field(default=(), alias="capacity")
    budgets: tuple[Budget, ...] = Field(default=(), alias="budget")

    def midnight(self, day: date) -> datetime:
        return datetime.combine(day, time(), self.timezone)

    def has_a_price_for(self, resource: str) -> bool:
        return any(getattr(rate, f"{resource}_hour") for rate in self.rates)

    def accounts_managed_by(self, person: str) -> tuple[str, ...]:
        return tuple(account for account, people in self.managers.items() if person in people)

    @model_validator(mode="after")
    def _can_price_its_budgets(self) -> Self:
        for number, budget in enumerate(self.budgets, 1):
            if budget.amount is not None and not self.rates:
                raise ValueError(f"[[budget]] number {number} has an amount, but there is no rate")
        return self


_TABLES: dict[str, type[_Table]] = {"rate": Rate, "capacity": Capacity, "budget": Budget}


def misspelling_of(name: str, valid: Iterable[str]) -> str | None:
    """The valid name that this is probably meant to be, if it is not valid itself."""
    by_lower = {one.lower(): one for one in valid}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.8)
    return by_lower[close[0]] if close and by_lower[close[0]] != name else None


def load_site(path: Path) -> Site:
    text = text_of(path, "site file")
    try:
        return Site.model_validate(tomllib.loads(text, parse_float=Decimal), context=path.parent)
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"the site file {path} is not valid TOML: {error}") from None
    except ValidationError as invalid:
        problems = (_problem(path, text, error) for error in invalid.errors())
        raise SettingsError("\n".join(problems)) from None


def _problem(path: Path, text: str, error: Any) -> str:
    place = list(error["loc"])
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    model: type[_Table] = Site
    if len(place) > 1 and place[0] in _TABLES:
        model, place[:2] = _TABLES[place[0]], [f"[[{place[0]}]] number {place[1] + 1}"]
    if error["type"] == "extra_forbidden":
        key, valid = place.pop(), _keys(model)
        hint = f"did you mean {t.nearest(key, valid)}? It takes {', '.join(valid)}."
        if model is not Site and key in _keys(Site):
            hint = "it belongs at the top of the file, before any table."
        message = f"unknown key {key!r}: {hint}"
    elif error["type"] == "missing":
        message = f"it needs {place.pop()}"
    elif error["type"] == "tuple_type" and place[0] in _TABLES:
        message = f"write each one under [[{place[0]}]], with two brackets"
    elif error["type"].startswith(("decimal", "finite")):
        message = f"{str(error['input'])!r} is not a number, such as 0.02"
    line = _line_of(text, error["loc"])
    words = [str(path), *[f"line {line}"] * bool(line), *(p for p in place if isinstance(p, str))]
    return f"{', '.join(words)}: {message}"


def _keys(model: type[_Table]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def _line_of(text: str, place: Sequence[str | int]) -> int | None:
    """tomllib keeps no positions, so this finds the shortest start of the text that has it."""
    lines = text.split("\n")

    def has_it(count: int) -> bool:
        for end in range(count, 0, -1):
            try:
                value: Any = tomllib.loads("\n".join(lines[:end]))
                for step in place:
                    value = value[step]
            except tomllib.TOMLDecodeError:
                continue  # cut inside a value
            except (LookupError, TypeError):
                return False
            return True
        return False

    if not place:
        return None
    line = bisect_left(range(len(lines) + 1), True, key=has_it)
    return line if line <= len(lines) else _line_of(text, place[:-1])


def _site(value: object) -> Site:
    return value if isinstance(value, Site) else load_site(Path(str(value)).expanduser())


SiteFile = Annotated[Site, PlainValidator(_site), t.Shown("FILE")]
