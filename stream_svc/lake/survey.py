"""Audits many folders at a time, so that a far store's delay is not paid for each in turn."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from itertools import groupby

from stream_svc.errors import HaltError
from stream_svc.lake import format as fmt
from stream_svc.lake.downloads import Downloads, Located, portions, weight_of
from stream_svc.lake.findings import Finding
from stream_svc.lake.folder_audit import FolderAudit, FolderAuditor
from stream_svc.lake.store import MANY, in_parallel

_MOST_DATES = 20
_MOST_ROWS = 200_000
"""Of the dates that are audited together. They cannot have more files than rows."""


@dataclass
class DateSurvey:
    date: str
    auditor: FolderAuditor
    """It has this date loaded."""
    folders: list[str] = field(default_factory=list)
    damages: list[Finding] = field(default_factory=list)
    """Of the date's manifests."""
    audits: dict[str, FolderAudit] = field(default_factory=dict)
    """By folder. One whose audit raised is left out, for `audit` to raise in its turn."""

    async def audit(self, folder: str) -> FolderAudit:
        """The survey's the first time, and a new one after that."""
        return self.audits.pop(folder, None) or await self.auditor.audit(folder)

    def files(self) -> list[Located]:
        return [one for audit in self.audits.values() for one in audit.files.items()]


async def survey_date(auditor: FolderAuditor, date: str, tables: Iterable[str] = ()) -> DateSurvey:
    survey = DateSurvey(date, copy(auditor), [fmt.table_folder(table, date) for table in tables])
    survey.damages = await survey.auditor.load_date(date)

    async def audit(folder: str) -> None:
        with suppress(HaltError):
            survey.audits[folder] = await survey.auditor.audit(folder)

    await in_parallel(audit, survey.folders)
    return survey


async def surveys(
    auditor: FolderAuditor, folders: Iterable[tuple[str, str]]
) -> AsyncIterator[list[DateSurvey]]:
    """Takes the date and the table of each folder, and yields a few dates at a time, in order."""
    dates = groupby(sorted(folders), key=lambda one: one[0])
    tables = {date: [table for _, table in of_the_date] for date, of_the_date in dates}

    def weigh(date: str) -> int:
        return max(auditor.rows_on(date), _MOST_ROWS // _MOST_DATES)

    for some in portions(tables, weigh, _MOST_ROWS):
        yield await in_parallel(lambda date: survey_date(auditor, date, tables[date]), some, MANY)


async def surveys_to_read(
    auditor: FolderAuditor, folders: Iterable[tuple[str, str]], downloads: Downloads
) -> AsyncGenerator[DateSurvey, None]:
    """One date at a time. The files of small dates are downloaded together beforehand."""
    async for some in surveys(auditor, folders):
        for portion in portions(some, lambda one: weight_of(file for _, file in one.files())):
            await downloads.read_ahead([file for survey in portion for file in survey.files()])
            for survey in portion:
                yield survey
