"""Replicas on real Kafka and MinIO, under faults, and beside repairs, must give the oracle's rows."""
