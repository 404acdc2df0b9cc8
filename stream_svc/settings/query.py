"""The settings of the commands that read the lake."""

import re
from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from pydantic import BeforeValidator, Field, create_model

from stream_svc.settings import types as t
from stream_svc.settings.base import LAKE, Settings, setting


class Stretch(NamedTuple):
    """A month, week or day, or one instant if both ends are equal. They may have no zone yet."""

    start: datetime
    end: datetime


def _stretch(value: object) -> Stretch:
    text = (value.isoformat() if isinstance(value, date) else str(value)).strip()
    is_month, is_day = re.fullmatch(r"\d{4}-\d\d", text), re.fullmatch(r"[\dW-]+", text)
    is_week = re.fullmatch(r"\d{4}-?W\d\d", text)
    try:
        start = datetime.fromisoformat(f"{text}-01" if is_month else text)
    except ValueError:
        raise ValueError(
            f"{text!r} is not a month, a day or a time, such as 2026-09, 2026-09-30 or "
            "2026-09-30T18:00"
        ) from None
    if not 1970 <= start.year <= 2100:
        raise ValueError(f"{text!r} is not between 1970 and 2100")
    if is_month:
        return Stretch(start, (start + timedelta(days=31)).replace(day=1))
    return Stretch(start, start + timedelta(days=7 if is_week else 1 if is_day else 0))


Date = Annotated[Stretch, BeforeValidator(_stretch), t.Shown("DATE")]
Time = Annotated[datetime, BeforeValidator(lambda value: _stretch(value).start), t.Shown("TIME")]
Rate = Annotated[float, Field(ge=0, allow_inf_nan=False), t.Shown("PRICE")]
FILTERS = ("cluster", "queue", "account", "owner", "job_set")


class AnswerSettings(Settings):
    lake: t.LakeUrl = setting(LAKE)
    timezone: t.Zone = setting("The zone of the dates given, and of the times shown.", "UTC")
    cluster: t.Name | None = setting(
        "Only this cluster's jobs. It is never read from a variable or the file.", None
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
        "The period's first month, day or time. By default, the lake's first day.", None
    )
    _WithFrom = create_model("_WithFrom", __base__=AnswerSettings, **{"from": (Date | None, _FROM)})


class ScopeSettings(_WithFrom):
    to: Date | None = setting(
        "The period's last month or day, or its end time. By default, the lake's last day.", None
    )
    queue: t.Name | None = setting("Only this queue's jobs.", None)
    account: t.Name | None = setting("Only this account's jobs.", None)
    owner: t.Name | None = setting("Only this owner's jobs.", None)
    job_set: t.Name | None = setting("Only this job set's jobs.", None)
    cpu_hour_rate: Rate | None = setting("The price of a CPU hour, to show cost.", None)
    gpu_hour_rate: Rate | None = setting("The price of a GPU hour, to show cost.", None)

    @property
    def first(self) -> Stretch | None:
        first: Stretch | None = getattr(self, "from")
        return first


class QuerySettings(ScopeSettings):
    output: Literal["table", "csv", "json"] = setting("How to print the rows.", "table")
    by: t.Names = setting("What a named query groups by, such as owner or labels.KEY.", ())
    raw: bool = setting("In CSV, do not escape formulas and control characters.", False)


class JobSettings(AnswerSettings):
    output: Literal["table", "json"] = setting("How to print the job.", "table")
    all: bool = setting("Show every event, run and task, however many there are.", False)


class ReportSettings(ScopeSettings):
    out: Annotated[str, Field(min_length=1), t.Shown("FILE")] = setting("The HTML file to write.")
    currency: t.Name | None = setting("The unit of the rates, such as EUR.", None)


COMMANDS: dict[str, type[Settings]] = {
    "query": QuerySettings,
    "job": JobSettings,
    "report": ReportSettings,
}
