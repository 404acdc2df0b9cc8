"""`run`: a replica that reads Kafka's partitions into the lake."""
