"""The limits that a process's streams share: --memory-budget and --max-open-jobs."""

from dataclasses import dataclass

import numpy as np

from stream_svc.metrics import catalog
from stream_svc.metrics.recorder import Recorder
from stream_svc.settings.commands import EngineSettings
from stream_svc.stream.operator import StreamOperator

_USUAL_OPEN_JOB_BYTES = 1024
OUTSIZED = (
    "open jobs take more memory than --memory-budget, and come on top of it: shorten their labels "
    "and host lists, lower --max-open-jobs or --lost-after, or allow more memory"
)


@dataclass(frozen=True)
class Budget:
    """Each method gives one stream's bytes. `peer_bytes` is what each other stream now uses."""

    total_bytes: int

    def for_reordering(self, peer_bytes: list[int]) -> int:
        return _share(self.total_bytes // 8, peer_bytes)

    def for_rows(self, streams: int) -> int:
        """A third of 3/8: one flush may be on its way, with its copies, while the next fills."""
        return self.total_bytes // 8 // max(streams, 1)

    def for_remembering(self, peer_bytes: list[int]) -> int:
        return _share(self.total_bytes // 2, peer_bytes)


def _share(pool: int, peer_bytes: list[int]) -> int:
    """A busy stream may use what the others leave, and each can always have an equal part."""
    return max(pool - sum(peer_bytes), pool // (len(peer_bytes) + 1))


def evict_beyond(cap: int, operators: list[StreamOperator], recorder: Recorder) -> None:
    """End the longest silent jobs of all these streams as lost, until they are within the cap."""
    excess = sum(operator.engine.state.open_count for operator in operators) - cap
    if excess <= 0:
        return
    excess += cap // 10_000  # so that the next batch need not search them all again
    silences = [operator.engine.state.last_heard() for operator in operators]
    cutoff = int(np.partition(np.concatenate(silences), excess - 1)[excess - 1])
    ties = excess - sum(int(np.count_nonzero(heard < cutoff)) for heard in silences)
    for operator, heard in zip(operators, silences, strict=True):
        tied = min(ties, int(np.count_nonzero(heard == cutoff)))
        ties -= tied
        operator.add(operator.engine.evict(int(np.count_nonzero(heard < cutoff)) + tied, cutoff))
    recorder.count(catalog.LIMITS_REACHED, "open_jobs")


def outsized_open_bytes(
    settings: EngineSettings, operators: list[StreamOperator], recorder: Recorder
) -> int:
    """What open jobs take, if it is more than the budget and than their number suggests; else 0.

    Evicting them would spoil their bills, so they stay.
    """
    states = [operator.engine.state for operator in operators]
    if (size := sum(state.open_bytes for state in states)) <= settings.memory_budget:
        return 0
    if size <= _USUAL_OPEN_JOB_BYTES * sum(state.open_count for state in states):
        return 0
    recorder.count(catalog.LIMITS_REACHED, "open_bytes")
    return size
