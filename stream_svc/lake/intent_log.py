"""Each folder's intents: what rewrites have made of it. No intent is ever deleted."""

from stream_svc.errors import HaltError
from stream_svc.lake import format as fmt
from stream_svc.lake.format import Intent
from stream_svc.lake.store import MANY, Store, in_parallel


async def newest_seqs(store: Store, below: str = "") -> dict[str, int]:
    """The number of each rewritten folder's newest intent: in the lake, a table or one folder."""
    keys = await store.list(f"{fmt.COMPACTION_FOLDER}/{below}".rstrip("/"))
    return {
        fmt.folder_of(key).removeprefix(f"{fmt.COMPACTION_FOLDER}/"): seq
        for key in keys
        if "/date=" in key and (seq := fmt.seq_of(key))
    }


async def read_intents(store: Store, seqs: dict[str, int]) -> dict[str, Intent]:
    async def read(folder: str) -> Intent:
        key = fmt.intent_key(folder, seqs[folder])
        if (data := await store.get(key)) is None:
            raise HaltError(f"{key} is missing: put it back, under that name")
        return fmt.decode(key, data, Intent)

    return dict(zip(seqs, await in_parallel(read, seqs, MANY), strict=True))


async def newest_intent(store: Store, folder: str) -> Intent:
    """An empty one if the folder has never been rewritten."""
    return (await read_intents(store, await newest_seqs(store, folder))).get(folder, Intent())


async def store_intent(store: Store, folder: str, intent: Intent) -> None:
    key = fmt.intent_key(folder, intent.seq)
    if await store.create(key, fmt.encode(intent)):
        return
    # Another release may have stored the same intent in other bytes.
    if (await read_intents(store, {folder: intent.seq}))[folder].files != intent.files:
        raise HaltError(
            f"{key} is not the intent that {fmt.REWRITES_FOLDER} has for it: restore _meta/ and "
            "the tables from one backup"
        )
