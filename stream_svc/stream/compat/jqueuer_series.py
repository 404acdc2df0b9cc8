"""JQueuer's series for each job and task. Scaling policies count them, so they are stored."""

from collections.abc import Callable

import msgspec

from stream_svc.metrics.grouping import Labels
from stream_svc.stream.trackers.job_sets import SetKey


class Experiment(msgspec.Struct):
    heard_at: int = 0
    """By the wall clock."""
    series: dict[str, dict[str, float]] = {}
    """By metric, and then by `series_key`."""
    open: dict[str, dict[str, str] | None] = {}
    """Its open jobs and tasks, with the tags under which each is running, if it is."""

    def __len__(self) -> int:
        return sum(map(len, self.series.values()))


def series_key(labels: tuple[str | None, ...]) -> str:
    return msgspec.json.encode(labels).decode()


labels_of: Callable[[str], Labels] = msgspec.json.Decoder(Labels).decode


class Experiments:
    def __init__(self, saved: bytes | None, ttl_micros: int) -> None:
        stored = msgspec.json.decode(saved or b"[]", type=list[tuple[SetKey, Experiment]])
        self.by_key, self._ttl = dict(stored), ttl_micros
        self.series_count = sum(map(len, self.by_key.values()))

    def encode(self) -> bytes:
        return msgspec.json.encode(list(self.by_key.items()))

    def has_expired(self, experiment: Experiment, wall: int) -> bool:
        return not experiment.open and wall - experiment.heard_at > self._ttl

    def expire(self, wall: int) -> bool:
        expired = [key for key, one in self.by_key.items() if self.has_expired(one, wall)]
        for key in expired:
            self.drop(key)
        return bool(expired)

    def drop(self, key: SetKey) -> None:
        self.series_count -= len(self.by_key.pop(key))
