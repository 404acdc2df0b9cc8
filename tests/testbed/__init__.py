"""Installs and starts the real servers that the tests and benchmarks use, on loopback."""
