"""Replicas and repairs on real Kafka and MinIO, under faults, must give the oracle's rows."""
