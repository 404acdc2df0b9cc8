"""The log of rewrites, through which every merge and every correction is committed.

No rewrite is ever deleted, so put-if-absent alone decides between two. Once one is stored,
anybody may finish it, any number of times and however late. It is finished before the next begins.
"""

import asyncio
from typing import NamedTuple

from msgspec import field
from msgspec.structs import replace

from stream_svc.errors import FencedError, HaltError
from stream_svc.lake import format as fmt
from stream_svc.lake.format import Intent, Published, Versioned
from stream_svc.lake.intent_log import newest_intent, newest_seqs, store_intent
from stream_svc.lake.store import MANY, Store, in_parallel

_LAST_NUMBER = 10**20 - 1


class Rewrite(Versioned, frozen=True, kw_only=True):
    """A merge changes only which files have the rows. A correction changes the rows."""

    seq: int = 0
    intents: dict[str, Intent] = field(default_factory=dict)
    """By folder."""
    last_correction: int = 0
    horizons: dict[str, str] = field(default_factory=dict)
    """By table, the first date that `expire` has kept."""
    # Only a correction has the rest. Each sums up all corrections so far.
    revised: dict[str, int] = field(default_factory=dict)
    """By date, the last correction that changed its events."""
    repaired: dict[str, str] = field(default_factory=dict)
    """By date, a hash of what had been committed to it when `repair` last checked it."""
    undone: tuple[int, ...] = ()
    """The imports that have been taken out."""
    readmitted: tuple[int, ...] = ()
    """The imports of which rejects have been moved in."""
    fanned_out: tuple[str, ...] = ()
    """The topics of which one reject has been made into several events."""
    amendments: Published | None = None
    """A file of changes to the streams' job state. Its key is `visible`."""


class _Head(NamedTuple):
    seq: int
    is_finished: bool


def _key(seq: int, suffix: str = "json") -> str:
    """The names count down, so that the newest is on the first page of a listing."""
    return f"{fmt.REWRITES_FOLDER}/{_LAST_NUMBER - seq:020}.{suffix}"


async def _head(store: Store) -> _Head:
    keys, _ = await store.page(fmt.REWRITES_FOLDER)
    if not keys and await store.get(fmt.CORRECTED_KEY):
        keys, _ = await store.page(fmt.REWRITES_FOLDER)  # the first may have come meanwhile
        if not keys:
            raise HaltError(
                f"{fmt.REWRITES_FOLDER} is missing, so it is not known what has been corrected or "
                "has expired: put it back, or restore the whole lake from one backup"
            )
    seq = _LAST_NUMBER - min(filter(None, map(fmt.seq_of, keys)), default=_LAST_NUMBER)
    return _Head(seq, not seq or _key(seq, "done") in keys)


async def _read(store: Store, seq: int) -> Rewrite:
    if not seq:
        return Rewrite()
    if (data := await store.get(_key(seq))) is None:
        raise HaltError(f"{_key(seq)} is missing: put it back, under that name")
    return fmt.decode(_key(seq), data, Rewrite)


async def newest_rewrite(store: Store) -> Rewrite:
    """An empty one if there is none."""
    return await _read(store, (await _head(store)).seq)


async def newest_correction(store: Store, known: Rewrite | None = None) -> Rewrite:
    """It has its intents only while it is unfinished: a reader must then count them as stored."""
    head = await _head(store)
    newest = known if known and known.seq == head.seq else await _read(store, head.seq)
    if newest.last_correction == head.seq and not head.is_finished:
        return newest
    if newest.last_correction != head.seq:
        is_known = known and known.seq == newest.last_correction
        newest = known if known and is_known else await _read(store, newest.last_correction)
    return replace(newest, intents={})


async def commit_merges(store: Store, intents: dict[str, Intent]) -> None:
    """By folder."""
    await _commit(store, Rewrite(intents=intents), is_correction=False)


async def commit_correction(store: Store, correction: Rewrite) -> None:
    """Its `last_correction` is the one that it was worked out from."""
    await _commit(store, correction, is_correction=True)


async def _commit(store: Store, draft: Rewrite, *, is_correction: bool) -> None:
    """Commit and finish it. Raise FencedError if what it was worked out from has changed."""
    lost_seq = 0
    while True:
        head = await _head(store)
        if head.seq < lost_seq:
            raise HaltError(f"the store's listing lacks {_key(lost_seq)}")
        newest = await _read(store, head.seq)
        if not head.is_finished:
            await _finish_anothers(store, newest)
        if is_correction and newest.last_correction != draft.last_correction:
            raise FencedError("another command has corrected the lake meanwhile")
        if overtaken := await overtaken_folders(store, draft.intents):
            raise FencedError(f"another command has rewritten {overtaken[0]} meanwhile")
        rewrite = _numbered(draft, newest, is_correction)
        if await store.create(_key(rewrite.seq), fmt.encode(rewrite)):
            return await _finish(store, rewrite)
        lost_seq = rewrite.seq


def _numbered(draft: Rewrite, newest: Rewrite, is_correction: bool) -> Rewrite:
    seq = newest.seq + 1
    if not is_correction:
        return replace(
            draft, seq=seq, last_correction=newest.last_correction, horizons=newest.horizons
        )
    intents = {folder: replace(one, correction=seq) for folder, one in draft.intents.items()}
    # A draft names itself by 0, since merges may take numbers while it is worked out.
    revised = {date: by or seq for date, by in draft.revised.items()}
    return replace(
        draft,
        format_version=fmt.FORMAT_VERSION,
        seq=seq,
        last_correction=seq,
        intents=intents,
        revised=revised,
    )


async def overtaken_folders(store: Store, intents: dict[str, Intent]) -> list[str]:
    """Those whose newest intent is no longer the one that these follow."""
    seqs = await in_parallel(lambda folder: newest_seqs(store, folder), intents, MANY)
    return [
        folder
        for (folder, intent), newest in zip(intents.items(), seqs, strict=True)
        if newest.get(folder, 0) != intent.follows
    ]


async def _finish(store: Store, rewrite: Rewrite) -> None:
    """Only for a caller that has seen the staged files whole."""
    intents, is_correction = rewrite.intents, rewrite.last_correction == rewrite.seq
    if is_correction:
        await store.create(fmt.CORRECTED_KEY, fmt.encode(Versioned()))
    await in_parallel(lambda folder: store_intent(store, folder, intents[folder]), intents, MANY)
    await _carry_out(store, intents)
    if is_correction:
        kept = rewrite.amendments.visible if rewrite.amendments else ""
        keys = await store.list(fmt.AMENDMENTS_FOLDER)
        await store.delete([k for k in keys if k != kept and (fmt.seq_of(k) or 0) < rewrite.seq])
    await store.create(_key(rewrite.seq, "done"), b"done")


async def _carry_out(store: Store, intents: dict[str, Intent]) -> None:
    """Remove everywhere, and only then add. So a glob never has a row twice, even a moved one."""

    async def remove(folder: str) -> None:
        await store.delete(
            [key for key in await store.list(folder) if intents[folder].replaces(key)]
        )

    async def publish(intent: Intent) -> None:
        for source, file in intent.outputs():
            if not await store.publish(source, file.visible, file.size_bytes):
                await _unless_superseded(store, intent, source, file)
            await store.delete([source])

    await in_parallel(remove, intents, MANY)
    await in_parallel(publish, intents.values(), MANY)


async def _unless_superseded(store: Store, intent: Intent, source: str, file: Published) -> None:
    folder = fmt.folder_of(file.visible)
    if (await newest_seqs(store, folder)).get(folder, 0) <= intent.seq:
        raise HaltError(
            f"{source} is missing or damaged, so the rewrite of {folder} cannot be finished: "
            "put an intact copy of it back"
        )


async def _check_sources(store: Store, intent: Intent) -> None:
    """What an output replaces is the only other copy of its rows."""
    for source, file in intent.outputs():
        data = await store.get(source) or await store.get(file.visible) or b""
        if await asyncio.to_thread(fmt.checksum, data) != file.sha256:
            await _unless_superseded(store, intent, source, file)


async def _finish_anothers(store: Store, rewrite: Rewrite) -> None:
    await in_parallel(lambda intent: _check_sources(store, intent), rewrite.intents.values(), 2)
    await _finish(store, rewrite)


async def finish_interrupted(store: Store) -> list[str]:
    """Finish what has been committed, and return its folders. Delete what never can be."""
    staged, head = await store.list(fmt.MERGES_STAGED_FOLDER), await _head(store)
    if head.is_finished and not staged:
        return []
    newest, finished = await _read(store, head.seq), list[str]()
    if not head.is_finished:
        await _finish_anothers(store, newest)
        finished += newest.intents
    for key in staged:
        if (made := fmt.staged_output_of(key)) is None:
            continue
        intent = await newest_intent(store, made.folder)
        if key == intent.staged:  # up to format 3, an intent was its own commit
            await _check_sources(store, intent)
            await _carry_out(store, {made.folder: intent})
            finished.append(made.folder)
        elif key not in intent.sources.values():
            is_outdated = made.correction is not None and made.correction < newest.last_correction
            if is_outdated or made.seq <= intent.seq:
                await store.delete([key])
    return finished
