"""How --memory-budget is shared out among a replica's streams."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Budget:
    """Each method gives one stream's bytes. `others` is what each other stream now uses of them."""

    total_bytes: int

    def for_reordering(self, others: list[int]) -> int:
        return _share(self.total_bytes // 8, others)

    def for_rows(self, streams: int) -> int:
        """A third of 3/8: one flush may be on its way, with its copies, while the next fills."""
        return self.total_bytes // 8 // max(streams, 1)

    def for_remembering(self, others: list[int]) -> int:
        return _share(self.total_bytes // 2, others)


def _share(pool: int, others: list[int]) -> int:
    """A busy stream may use what the others leave, and each can always have an equal part."""
    return max(pool - sum(others), pool // (len(others) + 1))
