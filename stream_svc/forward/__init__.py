"""`forward`: schedulers' files and live feeds into Kafka."""
