"""What `run` and `ingest` share: one stream's way from the engine to the lake."""
