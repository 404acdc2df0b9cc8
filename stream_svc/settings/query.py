"""The settings of the commands that read the lake."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, create_model, model_validator

from stream_svc.model.lifecycle import ENDED, OPEN, WAITING
from stream_svc.settings import types as t
from stream_svc.settings.base import LAKE, Settings, setting
from stream_svc.settings.periods import Relative, Stretch, stretch_of, stretch_or_word
from stream_svc.settings.site import SiteFile

Date = Annotated[Stretch | Relative, PlainValidator(stretch_or_word), t.Shown("DATE")]
Time = Annotated[datetime, BeforeValidator(lambda value: stretch_of(value).start), t.Shown("TIME")]
Rate = Annotated[float, Field(ge=0, allow_inf_nan=False), t.Shown("PRICE")]
FILTERS = ("cluster", "queue", "account", "owner", "job_set")
_KINDS = {"open": OPEN, "waiting": WAITING, "ended": ENDED}
STATES = {
    word: [state.name.lower() for state in states]
    for word, states in (_KINDS | {s.name.lower(): {s} for s in sorted(OPEN | ENDED)}).items()
}
"""The states that each word of --state stands for."""


class AnswerSettings(Settings):
    lake: t.LakeUrl = setting(LAKE)
    timezone: t.Zone = setting("The zone of the dates given, and of the times shown.", "UTC")
    cluster: t.Choices = setting(
        "Only this cluster's jobs. It is never read from a variable or the file.", ()
    )
    now: Time | None = setting("Count open jobs up to this time, not the present.", None)
    memory_limit: t.Size = setting(
        "The memory that DuckDB may use before it spills to disk.", "1GiB"
    )


if TYPE_CHECKING:
    _WithFrom = AnswerSettings
else:
    # A class body cannot have a field that is named like a keyword.
    _FROM = setting(
        "The period's first month, day or time, such as 2026-09 or last-month. By default, the "
        "lake's first day.",
        None,
    )
    _WithFrom = create_model("_WithFrom", __base__=AnswerSettings, **{"from": (Date | None, _FROM)})


class ScopeSettings(_WithFrom):
    to: Date | None = setting(
        "The period's last month or day, or its end time. By default, the lake's last day.", None
    )
    queue: t.Choices = setting("Only this queue's jobs.", ())
    account: t.Choices = setting("Only this account's jobs.", ())
    owner: t.Choices = setting("Only this owner's jobs.", ())
    job_set: t.Choices = setting("Only this job set's jobs.", ())
    site: SiteFile | None = setting(
        "The site file, with rates, accounts, capacity and budgets. Its zone is the default.", None
    )
    cpu_hour_rate: Rate | None = setting("The price of a CPU hour, to show cost.", None)
    gpu_hour_rate: Rate | None = setting("The price of a GPU hour, to show cost.", None)

    @model_validator(mode="after")
    def _agrees_with_the_site(self) -> Self:
        if not self.site:
            return self
        if self.site.rates and (self.cpu_hour_rate, self.gpu_hour_rate) != (None, None):
            raise ValueError(
                "the site file has rates: leave out --cpu-hour-rate and --gpu-hour-rate"
            )
        for name in {"timezone", "currency"} & type(self).model_fields.keys():
            if name not in self.model_fields_set:
                object.__setattr__(self, name, getattr(self.site, name))  # it is frozen
        return self

    @property
    def first(self) -> Stretch | Relative | None:
        first: Stretch | Relative | None = getattr(self, "from")
        return first


class QuerySettings(ScopeSettings):
    output: Literal["table", "csv", "json"] = setting("How to print the rows.", "table")
    by: t.Names = setting("What a named query groups by, such as owner or labels.KEY.", ())
    raw: bool = setting("In CSV, do not escape formulas and control characters.", False)


def _states(value: object) -> list[str]:
    words = [word.lower().replace("canceled", "cancelled") for word in t.items(value)]
    for word in set(words) - STATES.keys():
        hint = f"did you mean {t.nearest(word, list(STATES))}? It takes {', '.join(STATES)}."
        raise ValueError(f"there is no state {word!r}; {hint}")
    return words


States = Annotated[tuple[str, ...], BeforeValidator(_states), t.Shown("STATE", repeatable=True)]


class SearchSettings(ScopeSettings):
    state: States = setting("Only the jobs in this state, or that are open, waiting or ended.", ())
    name: Annotated[str, Field(min_length=1), t.Shown("TEXT")] | None = setting(
        "Only the jobs whose name contains this, in any case.", None
    )
    node: t.Name | None = setting("Only the jobs whose latest run was on this node.", None)


class JobsSettings(SearchSettings):
    limit: t.Count | None = setting(
        "The most jobs to list. By default, 100 in a table and all in CSV or JSON.", None
    )
    output: Literal["table", "csv", "json"] = setting("How to print the rows.", "table")
    raw: bool = setting("In CSV, do not escape formulas and control characters.", False)


class JobSettings(AnswerSettings):
    output: Literal["table", "json"] = setting("How to print the job.", "table")
    all: bool = setting("Show every event, run and task, however many there are.", False)


class ReportSettings(ScopeSettings):
    out: Annotated[str, Field(min_length=1), t.Shown("FILE")] = setting("The HTML file to write.")
    currency: t.Name | None = setting("The unit of the rates, such as EUR.", None)


COMMANDS: dict[str, type[Settings]] = {
    "query": QuerySettings,
    "jobs": JobsSettings,
    "job": JobSettings,
    "report": ReportSettings,
}
