"""Reads the files that `ingest` and `forward` are given."""
