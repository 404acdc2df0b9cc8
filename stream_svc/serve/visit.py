"""One request: who asks, what for, and the scope that answers it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import TypeVar
from urllib.parse import urlencode

from aiohttp import web
from pydantic import ValidationError

from stream_svc.errors import SettingsError
from stream_svc.query.command import scope_of
from stream_svc.query.database import Database
from stream_svc.query.scope import Scope, Viewer
from stream_svc.serve.edition import Edition
from stream_svc.serve.reader import Reader
from stream_svc.settings.query import FILTERS
from stream_svc.settings.serve import Parameters, ServeSettings
from stream_svc.settings.types import nearest

T = TypeVar("T")
Given = dict[str, list[str]]
PERIOD = ("from", "to")
OF_A_SCOPE = (*PERIOD, *FILTERS)
OF_A_SEARCH = ("state", "name", "node")
MOST_ROWS = 100_000
"""Of one answer that is held whole."""
_REPEATABLE = (*FILTERS, "by", "state")


@dataclass(frozen=True)
class Visit:
    request: web.Request
    settings: ServeSettings
    reader: Reader
    person: str | None

    @property
    def viewer(self) -> Viewer | None:
        """None for somebody who may see every job."""
        site = self.settings.site
        if self.person is None or (site and self.person in site.administrators):
            return None
        return Viewer(self.person, site.accounts_managed_by(self.person) if site else ())

    @property
    def given(self) -> Given:
        """A form sends its empty fields too."""
        query = self.request.query
        values = {name: [text for text in query.getall(name) if text.strip()] for name in query}
        return {name: texts for name, texts in values.items() if texts}

    def parameters(self, *valid: str) -> Parameters:
        """Ignoring a parameter would give an answer to another question."""
        fields: dict[str, object] = {}
        for name, texts in self.given.items():
            if name not in valid:
                hint = f"; did you mean {nearest(name, list(valid))}?" if valid else "."
                takes = f"It takes {', '.join(valid) or 'none'}."
                raise SettingsError(f"this address has no parameter {name!r}{hint} {takes}")
            if len(texts) > 1 and name not in _REPEATABLE:
                raise SettingsError(f"{name} is given {len(texts)} times")
            fields[name] = texts if name in _REPEATABLE else texts[0]
        fixed = {name: getattr(self.settings, name) for name in ("lake", "site", "now")}
        try:
            return Parameters.model_validate(fields | fixed | {"timezone": self.settings.zone})
        except ValidationError as invalid:
            [error, *_] = invalid.errors()
            message = error["msg"].removeprefix("Value error, ").replace("Input should", "it must")
            raise SettingsError(f"{error['loc'][0]}: {message}") from None

    async def read(self, parameters: Parameters, work: Callable[[Scope, Edition], T]) -> T:
        """The only way to the lake, so that no route can leave out the viewer."""

        def within_a_scope(database: Database, edition: Edition) -> T:
            if self.request.transport is None:  # reloading a slow page must not pile up work
                raise ConnectionResetError
            return work(replace(scope_of(database, parameters), viewer=self.viewer), edition)

        return await self.reader.read(within_a_scope)

    def url(self, path: str, given: Given | None = None) -> str:
        """It is relative, so that a proxy can serve the site under any prefix."""
        root = "../" * (self.request.rel_url.raw_path.count("/") - 1) or "./"
        return root + path + query_string(given or {})


def query_string(given: Given) -> str:
    return f"?{text}" if (text := urlencode(given, doseq=True)) else ""


def only(given: Given, names: Collection[str]) -> Given:
    return {name: texts for name, texts in given.items() if name in names}
