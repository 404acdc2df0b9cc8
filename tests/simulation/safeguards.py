"""Each takes one safeguard out of the product, to show that the simulation then fails."""

from unittest.mock import patch

from stream_svc.lake.commit_log import CommitLog
from stream_svc.upkeep.compact import Compaction


async def _nothing(*_):
    pass


async def _publish_and_keep_the_sources(self, stream, commit):
    for file in commit.files:
        await CommitLog(self._store, stream).publish(file)


WITHOUT = {
    "newer-commit-check": lambda: patch.object(CommitLog, "check_is_newest", _nothing),
    "source-removal": lambda: patch.object(
        Compaction, "_remove_sources", _publish_and_keep_the_sources
    ),
}
