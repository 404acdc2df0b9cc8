"""Sources at the edge, sent into Kafka."""
