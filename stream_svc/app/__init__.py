"""Builds the concrete objects for each command, and runs them."""
