"""Works a correction out and commits it, and starts over if another command gets in its way."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from stream_svc.backoff import Backoff
from stream_svc.corrections.changes import Changes
from stream_svc.corrections.cut import Cut
from stream_svc.errors import FencedError
from stream_svc.lake.format import Thresholds
from stream_svc.lake.rewrite_log import finish_interrupted
from stream_svc.lake.store import Store
from stream_svc.settings.commands import ThresholdSettings

T = TypeVar("T")
_ATTEMPTS, _LONGEST_PAUSE_SECONDS = 12, 10


async def correct(
    store: Store,
    plan: Callable[[Changes], Awaitable[T]],
    *,
    dry_run: bool = False,
    confirm: Callable[[T], None] | None = None,
) -> T:
    """`confirm` is shown the first plan that changes anything, and raises to refuse it."""
    backoff, cause = Backoff(_LONGEST_PAUSE_SECONDS), ""
    for _ in range(_ATTEMPTS):
        try:
            if not dry_run:
                await finish_interrupted(store)
            planned = await plan(changes := Changes(await Cut.take(store), only_counts=dry_run))
            if changes and not dry_run:
                if confirm:
                    confirm(planned)
                confirm = None
                await changes.commit()
            return planned
        except FencedError as error:
            cause = str(error)
            await backoff.pause()
    raise FencedError(
        f"the lake kept changing under this command ({cause}), so it is not done. Run it again at "
        "a quieter time: with no import, no `compact --older-than 0s`, and replicas at "
        "--merge-above 0."
    )


def thresholds_for(cut: Cut, settings: ThresholdSettings) -> tuple[Thresholds, Thresholds]:
    """Those that were given, or else those of the lake's last writer."""
    by_age = sorted(cut.commits.values(), key=lambda commit: commit.committed_at or 0)
    own = settings.flops_thresholds, settings.memory_thresholds
    flops, memory = next((c.thresholds for c in reversed(by_age) if c.thresholds), own)
    given = settings.model_fields_set
    return (
        own[0] if "flops_thresholds" in given else flops,
        own[1] if "memory_thresholds" in given else memory,
    )
