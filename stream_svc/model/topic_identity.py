"""What tells one Kafka topic from another of the same name."""

import msgspec


class TopicIdentity(msgspec.Struct, frozen=True):
    """Tells apart topics of one name. An id is null if the broker gives none. It is stored."""

    cluster_id: str | None = None
    topic_id: str | None = None

    def __str__(self) -> str:
        return f"topic id {self.topic_id or 'unknown'} in cluster {self.cluster_id or 'unknown'}"

    @property
    def name(self) -> str | None:
        """What an operator calls it by."""
        return self.topic_id or self.cluster_id

    def is_surely(self, other: "TopicIdentity") -> bool:
        return self == other and self.topic_id is not None

    def differs_from(self, other: "TopicIdentity") -> bool:
        pairs = (self.cluster_id, other.cluster_id), (self.topic_id, other.topic_id)
        return any(ours and theirs and ours != theirs for ours, theirs in pairs)
