"""Replicas on real Kafka and MinIO, under faults, must write what an undisturbed one does."""
