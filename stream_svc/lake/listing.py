"""What a lake holds: exact even while files are being published or merged. Nothing here writes."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from stream_svc.lake import format as fmt
from stream_svc.lake.commit_log import CommitLog
from stream_svc.lake.format import Commit, Intent
from stream_svc.lake.intent_log import newest_seqs, read_intents
from stream_svc.lake.store import MANY, Store, in_parallel

_NOT_STREAMS = (
    *("_meta/tmp", "_meta/bills", fmt.TOPICS_FOLDER, fmt.MANIFESTS_FOLDER, fmt.COMPACTION_FOLDER),
    *(fmt.REWRITES_FOLDER, fmt.AMENDMENTS_FOLDER, fmt.IMPORTS_FOLDER, fmt.INDEX_FOLDER),
    fmt.CORRECTED_FOLDER,
)


class TableFile(NamedTuple):
    key: str
    """Where to read it: until it is published, a staged name with no date and no .parquet."""
    date: str


async def stream_names(store: Store) -> list[str]:
    folders = [name[:-1] for name in await store.children("_meta") if name.endswith("/")]
    return [name for name in folders if f"_meta/{name}" not in _NOT_STREAMS]


async def newest_commits(store: Store) -> dict[str, Commit]:
    """By stream."""
    streams = await stream_names(store)
    commits = await in_parallel(lambda stream: CommitLog(store, stream).peek(), streams, MANY)
    return {stream: commit for stream, commit in zip(streams, commits, strict=True) if commit.seq}


async def table_files(
    store: Store,
    table_name: str,
    wants_date: Callable[[str], bool] = lambda _: True,
    commits: dict[str, Commit] | None = None,
    pending: dict[str, Intent] | None = None,
) -> list[TableFile]:
    """Files that have each row once, and every row committed before the call, by date.

    A key may be gone by the time that it is read: then list again, and start over.
    To list several tables, pass `newest_commits` so that they are read only once.
    `pending` are the intents of an unfinished correction, which count as stored.
    """
    # The order matters: a file that the listing lacks is in a commit read before it, or in an
    # intent read after it.
    commits = await newest_commits(store) if commits is None else commits
    sources: dict[str, dict[str, str]] = defaultdict(dict)
    for file in (file for commit in commits.values() for file in commit.files):
        if file.visible.startswith(f"{table_name}/"):
            sources[fmt.folder_of(file.visible)][file.visible] = file.staged
    listed = _by_folder(await store.list(table_name))
    seqs = await newest_seqs(store, table_name)
    pending = {
        folder: intent
        for folder, intent in (pending or {}).items()
        if folder.startswith(f"{table_name}/") and intent.seq >= seqs.get(folder, 0)
    }
    folders = [
        f for f in sorted({*listed, *sources, *seqs, *pending}) if wants_date(fmt.date_of(f))
    ]

    def is_one_merged_file(folder: str) -> bool:
        origins = [fmt.origin_of(key) for key in {*listed[folder], *sources[folder]}]
        return origins == [(fmt.COMPACTED, seqs[folder])]

    intents = await read_intents(
        store, {f: seqs[f] for f in folders if f in seqs and not is_one_merged_file(f)}
    )
    intents |= pending
    files = []
    for folder in folders:
        keys = await _readable(
            store, listed[folder], sources[folder], intents.get(folder, Intent())
        )
        files += [TableFile(key, fmt.date_of(folder)) for key in keys]
    return files


def _by_folder(keys: Iterable[str]) -> dict[str, set[str]]:
    """Those that the glob date=*/*.parquet finds."""
    folders = defaultdict(set)
    for key in keys:
        _, *inner, name = key.split("/")
        in_a_date = len(inner) == 1 and inner[0].startswith("date=")
        if in_a_date and name.endswith(".parquet") and not name.startswith("."):
            folders[fmt.folder_of(key)].add(key)
    return folders


async def _readable(
    store: Store, listed: set[str], sources: dict[str, str], intent: Intent
) -> list[str]:
    sources = sources | {file.visible: source for source, file in intent.outputs()}
    merged = {file.visible for file in intent.files}
    keys = sorted(key for key in {*listed, *sources, *merged} if not intent.replaces(key))
    if unseen := [key for key in keys if key not in listed and key in sources]:
        listed = listed | set(await store.list(fmt.folder_of(unseen[0])))  # published meanwhile
    return [key if key in listed else sources.get(key, key) for key in keys]
