"""Tells a lake's streams and dated folders from what else has been put beside them."""

import re

from stream_svc.lake import format as fmt
from stream_svc.lake.store import Store


def is_stream(name: str) -> bool:
    """Not so a copy of a stream's folder, such as an operator makes before a repair."""
    return name == fmt.INGEST_STREAM or fmt.kafka_partition(name) is not None


def is_data(key: str) -> bool:
    """Engines pass over hidden files, such as those that NFS and file managers leave."""
    name = key.rstrip("/").rpartition("/")[2]
    return not name.startswith(".") or name.endswith(".parquet")


async def present_folders(store: Store, tables: set[str]) -> tuple[set[tuple[str, str]], list[str]]:
    """The date and the table of each folder, and the keys of the tables' files that are in none."""
    folders: set[tuple[str, str]] = set()
    others: list[str] = []
    for table in sorted(tables):
        for name in filter(is_data, await store.children(table)):
            if match := re.fullmatch(r"date=([0-9]{4}-[0-9]{2}-[0-9]{2})/", name):
                folders.add((match[1], table))
            elif name.endswith("/"):
                others += filter(is_data, await store.list(f"{table}/{name[:-1]}"))
            else:
                others.append(f"{table}/{name}")
    return folders, others
