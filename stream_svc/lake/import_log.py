"""The lake's record of each `ingest` call: written before its rows, and again once it is done."""

import msgspec

from stream_svc.errors import SettingsError
from stream_svc.lake import format as fmt
from stream_svc.lake.format import Versioned
from stream_svc.lake.store import Store, in_parallel

_READS_AT_ONCE = 32


class ImportedFile(msgspec.Struct, frozen=True):
    path: str
    format: str
    sha256: str
    size_bytes: int
    has_events: bool


class Import(Versioned, frozen=True, kw_only=True):
    id: int = 0
    began_at: float
    files: tuple[ImportedFile, ...]
    settings: dict[str, str]
    """Those that decide what the files are read as."""
    dates: tuple[str, ...]
    """Of its events and auxiliary records."""
    is_done: bool = False
    records: dict[str, int] = msgspec.field(default_factory=dict)
    rows: dict[str, int] = msgspec.field(default_factory=dict)
    overlaps: tuple[int, ...] = ()
    """The imports that had already stored some of its events."""
    replaces: int | None = None

    def may_have_added(self) -> bool:
        """`rows` does not say, since a replacement's is less what it took out."""
        return not self.is_done or any(map(self.records.get, ("accepted", "late")))


def _key(one: Import) -> str:
    return f"{fmt.IMPORTS_FOLDER}/{one.id:020}{'-done' * one.is_done}.json"


async def read_imports(store: Store) -> list[Import]:
    """Oldest first."""
    keys = [key for key in await store.list(fmt.IMPORTS_FOLDER) if fmt.seq_of(key)]
    newest = {fmt.seq_of(key): key for key in sorted(keys, key=lambda key: "-done" in key)}
    contents = await in_parallel(store.get, newest.values(), _READS_AT_ONCE)
    found = zip(newest.values(), contents, strict=True)
    imports = [fmt.decode(key, data or b"", Import) for key, data in found]
    return sorted(imports, key=lambda one: one.id)


def import_with_id(imports: list[Import], import_id: int) -> Import:
    for one in imports:
        if one.id == import_id:
            return one
    raise SettingsError(f"the lake has no import {import_id}: `stream-svc imports` lists them")


def relying_on(imports: list[Import], one: Import, undone: tuple[int, ...]) -> list[Import]:
    """The others that may have had some of its events, and have stored none of those.

    It may have stored them in place of an import that has been undone.
    """
    dates = set(one.dates)
    gone = {i.id for i in imports if i.id in undone and not dates.isdisjoint(i.dates)}
    return [
        other
        for other in imports
        if other.id not in (*undone, one.id)
        and (gone if other.id < one.id else {one.id}).intersection(other.overlaps)
    ]


async def store_import(store: Store, one: Import) -> bool:
    """False if another has its id."""
    return await store.create(_key(one), fmt.encode(one))
