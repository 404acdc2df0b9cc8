"""Kafka's consumer group, its producer and the schema registry."""
