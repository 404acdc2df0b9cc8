"""Describes an import for the lake's record, and refuses one that would bill a file twice."""

import time

import numpy as np
from msgspec.structs import replace

from stream_svc.adapters.translator import ReadReport
from stream_svc.errors import ServiceError
from stream_svc.ingest.spool import Spool
from stream_svc.lake.encoding import date_text, days_of
from stream_svc.lake.import_log import (
    Import,
    ImportedFile,
    import_with_id,
    read_imports,
    store_import,
)
from stream_svc.lake.rewrite_log import newest_correction
from stream_svc.lake.store import Store
from stream_svc.model.auxiliary import AuxiliaryRecord
from stream_svc.model.tables import EVENTS
from stream_svc.settings.commands import IngestSettings

_CHANGE_EVENTS = ("cluster", "timezone", "format", "columns", "mapping_sha256")
"""Under other values, the same file's events are not known as the same."""


def described(settings: IngestSettings, read: ReadReport, spool: Spool) -> Import:
    given = {
        "cluster": settings.cluster if "cluster" in settings.model_fields_set else "",
        "timezone": str(settings.timezone or "UTC"),
        "format": settings.format,
        "columns": ",".join(settings.columns),
        "keep_attribute": ",".join(settings.keep_attribute),
        "mapping": settings.mapping.get(""),
        "mapping_sha256": read.mapping_sha256,
    }
    times = [one.value.time for one in spool.auxiliary if isinstance(one.value, AuxiliaryRecord)]
    days = np.union1d(days_of(spool.histories.time), days_of(np.array(times, np.int64)))
    return Import(
        began_at=round(time.time(), 3),
        files=tuple(
            ImportedFile(source, *file, has_events=source in spool.sources)
            for source, file in read.files.items()
        ),
        settings={name: value for name, value in given.items() if value},
        dates=tuple(map(date_text, days.tolist())),
    )


async def registered(store: Store, new: Import, replaces: int | None, *, dry_run: bool) -> Import:
    """With its id. An import that was killed gives its own to the call that finishes it."""
    new = replace(new, replaces=replaces)
    while True:
        imports, correction = await read_imports(store), await newest_correction(store)
        standing = [one for one in imports if one.id not in (*correction.undone, replaces)]
        if replaces in correction.undone:
            _refuse_if_replaced(new, imports, standing)
        elif replaces is not None:
            _refuse_if_expired(new, import_with_id(imports, replaces), correction.horizons)
        _refuse_if_readmitted(new, [one for one in standing if one.id in correction.readmitted])
        _refuse_other_settings(new, standing, is_replacing=replaces is not None)
        for one in standing:
            if not one.is_done and (one.files, one.settings) == (new.files, new.settings):
                return one
        new = replace(new, id=max((one.id for one in imports), default=0) + 1)
        if dry_run or await store_import(store, new):
            return new


def _refuse_if_replaced(new: Import, imports: list[Import], standing: list[Import]) -> None:
    """Unless this is the replacement itself, which is run again."""
    line = {new.replaces}
    for one in imports:
        if one.replaces in line:
            line.add(one.id)
    heirs = [one for one in standing if one.id in line and one.may_have_added()]
    others = [one for one in heirs if (one.files, one.settings) != (new.files, new.settings)]
    # One that was killed may not have come as far as to replace anything.
    if others and not any(one.is_done and one not in others for one in heirs):
        raise ServiceError(
            f"import {others[-1].id} has already taken the place of import {new.replaces}, and "
            f"would stay: give --replace {others[-1].id}"
        )


def _refuse_if_expired(new: Import, replaced: Import, horizons: dict[str, str]) -> None:
    horizon = horizons.get(EVENTS.name, "")
    if any(date < horizon for date in replaced.dates):
        raise ServiceError(
            f"import {replaced.id} stays, since some of its events have expired. Their jobs cannot "
            "be taken out, and could be billed twice. `stream-svc imports undo` takes out the "
            "other jobs, and `stream-svc erase --cluster` all of a cluster's."
        )
    if any(date < horizon for date in new.dates):
        raise ServiceError(
            f"import {replaced.id} stays, since its replacement has events before {horizon}, and "
            "the lake refuses those now that its own have expired. To do without their jobs, run "
            "`stream-svc imports undo` first, and import with no --replace."
        )


def _refuse_if_readmitted(new: Import, readmitted: list[Import]) -> None:
    """Of such a file, the import's settings do not say how it was read."""
    ours = {file.sha256: file for file in new.files if file.has_events}
    for one in readmitted:
        for theirs in one.files:
            if not theirs.has_events and (file := ours.get(theirs.sha256)):
                raise ServiceError(
                    f"{file.path} was imported before, by import {one.id}, and `stream-svc repair "
                    "--rejects` has since moved its records in. Importing it again could bill its "
                    f"jobs twice. To redo that import, add --replace {one.id}."
                )


def _refuse_other_settings(new: Import, imports: list[Import], *, is_replacing: bool) -> None:
    ours = {file.sha256: file for file in new.files if file.has_events}
    for one in imports:
        for theirs in one.files if one.may_have_added() else ():
            if theirs.has_events and (file := ours.get(theirs.sha256)):
                then, now = _reading(one, theirs), _reading(new, file)
                if others := [name for name in _CHANGE_EVENTS if then.get(name) != now.get(name)]:
                    settings = [in_words(name, then) for name in others]
                    raise ServiceError(_refusal(file, one, settings, is_replacing=is_replacing))


def _reading(one: Import, file: ImportedFile) -> dict[str, str]:
    return one.settings | {"format": file.format}


def in_words(name: str, settings: dict[str, str]) -> str:
    if name == "mapping_sha256":
        return "another mapping" if name in settings else "no mapping"
    return f"--{name} {settings[name]}" if name in settings else f"no --{name}"


def _refusal(
    file: ImportedFile, earlier: Import, settings: list[str], *, is_replacing: bool
) -> str:
    remedy = f"add --replace {earlier.id}"
    if is_replacing:  # one call replaces one import
        remedy = f"first run `stream-svc imports undo {earlier.id}`"
    others = f" That takes out all its {len(earlier.files)} files, so give them all again."
    return (
        f"{file.path} was imported before, by import {earlier.id}, with {' and '.join(settings)}. "
        "Importing it again with other settings would bill its jobs twice. To correct that "
        f"import, {remedy}.{others * (len(earlier.files) > 1)}"
    )
