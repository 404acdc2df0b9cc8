"""Jobs that ended twice keep both rows for good, so an operator can put on record that it is known.

The record has a count for each date, so that one more such job is a finding again.
"""

import re

from stream_svc.lake.store import Store

KEY = "_meta/ended-twice.txt"
_LINE = re.compile(r"^ended twice: ([0-9]{4}-[0-9]{2}-[0-9]{2}) has ([0-9]{1,18})\b", re.MULTILINE)


def finding_text(date: str, count: int, examples: list[str]) -> str:
    return f"{date} has {count}: {'; '.join(examples)}{'; and more' * (count > len(examples))}"


async def acknowledged_counts(store: Store) -> dict[str, int]:
    """By date. The file has lines of `verify`'s output, and any other line is a remark."""
    text = (await store.get(KEY) or b"").decode("utf-8-sig", errors="replace")
    return dict(sorted((date, int(count)) for date, count in _LINE.findall(text)))
