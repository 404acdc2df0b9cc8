"""Keeps copies of the lake's tables as Delta or Iceberg tables."""
