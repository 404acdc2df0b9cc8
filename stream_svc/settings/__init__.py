"""Frozen settings for each command, read from flags, variables and a file."""
