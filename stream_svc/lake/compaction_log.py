"""The intents of compaction. Each folder of a table has its own log of them.

No intent is ever deleted, so put-if-absent alone decides between two compactions. Once one is
stored, anybody may carry it out, any number of times and however late.
"""

import asyncio

from stream_svc.errors import FencedError, HaltError
from stream_svc.lake import format as fmt
from stream_svc.lake.format import Intent
from stream_svc.lake.store import Store, in_parallel


async def newest_seqs(store: Store, below: str) -> dict[str, int]:
    """The number of the newest intent of each compacted folder of a table, or of one folder."""
    keys = await store.list(f"{fmt.COMPACTION_FOLDER}/{below}")
    return {
        fmt.folder_of(key).removeprefix(f"{fmt.COMPACTION_FOLDER}/"): seq
        for key in keys
        if (seq := fmt.seq_of(key))
    }


async def read_intents(store: Store, seqs: dict[str, int]) -> dict[str, Intent]:
    async def read(folder: str) -> Intent:
        key = fmt.intent_key(folder, seqs[folder])
        if (data := await store.get(key)) is None:
            raise HaltError(f"{key} is missing: put it back, under that name")
        return fmt.decode(key, data, Intent)

    return dict(zip(seqs, await in_parallel(read, seqs), strict=True))


async def newest_intents(store: Store, below: str) -> dict[str, Intent]:
    return await read_intents(store, await newest_seqs(store, below))


async def newest_intent(store: Store, folder: str) -> Intent:
    """An empty one if the folder has never been compacted."""
    return (await newest_intents(store, folder)).get(folder, Intent())


async def commit_intent(store: Store, folder: str, intent: Intent) -> None:
    if not await store.create(fmt.intent_key(folder, intent.seq), fmt.encode(intent)):
        raise FencedError(f"another compaction is at work in {folder}")


async def carry_out(store: Store, folder: str, intent: Intent) -> None:
    """Only for a caller that has seen the staged file whole.

    In this order a glob never has a row twice. The source goes last: it marks work to do.
    """
    output = intent.files[-1]
    await store.delete([key for key in await store.list(folder) if intent.replaces(key)])
    if await store.publish(intent.staged, output.visible, output.size_bytes):
        await store.delete([intent.staged])


async def finish_merge(store: Store, folder: str, intent: Intent) -> bool:
    """Carry out another's intent. False if its staged file is gone, as when that is done."""
    if (data := await store.get(intent.staged)) is None:
        return False
    if await asyncio.to_thread(fmt.checksum, data) != intent.files[-1].sha256:
        raise HaltError(
            f"{intent.staged} is damaged, so the compaction of {folder} cannot be finished: "
            "put an intact copy of it back"
        )
    await carry_out(store, folder, intent)
    return True


async def finish_interrupted(store: Store) -> list[str]:
    """Finish every merge that has an intent, and return their folders. If none, it is one call."""
    finished = []
    for key in await store.list(fmt.MERGES_STAGED_FOLDER):
        if folder := fmt.folder_of_staged_merge(key):
            intent = await newest_intent(store, folder)
            if key == intent.staged:
                finished += [folder] if await finish_merge(store, folder, intent) else []
            elif (fmt.seq_of(key) or 0) <= intent.seq:  # it lost the race for that number
                await store.delete([key])
    return finished
