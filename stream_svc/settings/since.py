"""--since, for the commands that start to read a topic at some time."""

import re
import time
from functools import cached_property
from typing import Annotated, Self

from pydantic import TypeAdapter, model_validator

from stream_svc.codecs.times import TimeReader
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.settings import types as t
from stream_svc.settings.base import ReadingSettings, setting


class SinceSettings(ReadingSettings):
    since: Annotated[str, t.Shown("TIME")] | None = setting(
        "Start at the records of this time, or of this long ago, by Kafka's timestamps. `run` does "
        "so only in a partition that the lake has never read.",
        None,
    )

    @cached_property
    def since_micros(self) -> int | None:
        if self.since is None:
            return None
        if re.fullmatch(r"(\d+(\.\d+)? ?[smhdw] ?)+", self.since):
            seconds = TypeAdapter(t.Duration).validate_python(self.since)
            return max(round((time.time() - float(seconds)) * MICROS_PER_SECOND), 0)
        try:
            return TimeReader(self.timezone).micros(self.since)
        except ValueError as error:
            raise ValueError(f"--since: {self.since!r} {error}, or a duration (7d)") from None

    @model_validator(mode="after")
    def _since_is_past(self) -> Self:
        if (self.since_micros or 0) > time.time() * MICROS_PER_SECOND:
            raise ValueError(f"--since: {self.since!r} is in the future")
        return self
