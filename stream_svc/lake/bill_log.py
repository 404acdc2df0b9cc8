"""Closed bills. They are numbered, so put-if-absent decides between two that are closed at once,
and each knows all that was billed before it. None is ever changed or deleted."""

import secrets
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from stream_svc.errors import FencedError, HaltError
from stream_svc.lake import format as fmt
from stream_svc.lake.store import Store, in_parallel

_FOLDER = "_meta/bills"


class ClosedBill(fmt.Versioned, frozen=True, kw_only=True):
    """With its lines, it is all that printing it needs, whatever becomes of the site file."""

    seq: int
    period: str
    months: tuple[str, ...]
    """Those of the period that no earlier bill had closed."""
    closed_at: datetime
    currency: str | None
    timezone: str
    priced: tuple[str, ...]
    """The resources that had a price."""
    accounts: tuple[str, ...]
    account_columns: dict[str, tuple[str | None, ...]]
    flaws: tuple[str, ...]
    lines_key: str = ""
    lines_sha256: str = ""


def _key(seq: int) -> str:
    return f"{_FOLDER}/{seq:020}.json"


def _copy_key(seq: int) -> str:
    """Without this second file, losing the newest record would reopen its period unnoticed."""
    return f"{_FOLDER}/{seq:020}.copy"


async def bill_count(store: Store) -> int:
    """Lines alone do not count: a closing that was interrupted leaves them behind."""
    numbered = ((key, seq) for key in await store.list(_FOLDER) if (seq := fmt.seq_of(key)))
    return max((seq for key, seq in numbered if key in (_key(seq), _copy_key(seq))), default=0)


async def closed_bill(store: Store, seq: int) -> ClosedBill:
    data, copy = await in_parallel(store.get, (_key(seq), _copy_key(seq)))
    if data is None:
        hint = f". {_copy_key(seq)} is a copy of it" if copy else ""
        raise HaltError(
            f"{_key(seq)}, a closed bill, is missing: put it back, under that name{hint}"
        )
    bill = fmt.decode(_key(seq), data, ClosedBill)
    if copy not in (data, None):
        raise HaltError(f"{_key(seq)} differs from {_copy_key(seq)}: put both back from a backup")
    return bill


async def closed_bills(store: Store) -> list[ClosedBill]:
    """Oldest first."""
    return await in_parallel(partial(closed_bill, store), range(1, await bill_count(store) + 1))


async def lines_of(store: Store, bill: ClosedBill) -> bytes:
    """A Parquet file."""
    data = await store.get(bill.lines_key)
    if data is None or fmt.checksum(data) != bill.lines_sha256:
        raise HaltError(
            f"{bill.lines_key}, the bill for {bill.period}, is missing or damaged: "
            "put an intact copy of it back"
        )
    return data


async def store_bill(store: Store, bill: ClosedBill, lines: bytes) -> None:
    """Raises FencedError if another bill has taken its number."""
    key = await store.stage(f"{_FOLDER}/{bill.seq:020}-{secrets.token_hex(6)}.bin", lines)
    bill = replace(bill, lines_key=key, lines_sha256=fmt.checksum(lines))
    if not await store.create(_key(bill.seq), record := fmt.encode(bill)):
        await store.delete([key])
        raise FencedError("another bill was closed meanwhile, and this one was not: run this again")
    await store.create(_copy_key(bill.seq), record)
