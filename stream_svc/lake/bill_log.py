"""Closed bills. They are numbered, so put-if-absent decides between two that are closed at once,
and each knows all that was billed before it. None is ever changed or deleted."""

import secrets
from datetime import datetime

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


async def closed_bills(store: Store) -> list[ClosedBill]:
    """Oldest first."""

    async def read(seq: int) -> ClosedBill:
        if (data := await store.get(_key(seq))) is None:
            raise HaltError(f"{_key(seq)} is missing: put it back, under that name")
        return fmt.decode(_key(seq), data, ClosedBill)

    seqs = [
        seq for key in await store.list(_FOLDER) if (seq := fmt.seq_of(key)) and key == _key(seq)
    ]
    return await in_parallel(read, range(1, max(seqs, default=0) + 1))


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
    if not await store.create(_key(bill.seq), fmt.encode(bill)):
        await store.delete([key])
        raise FencedError("another bill was closed meanwhile, and this one was not: run this again")
