"""Benchmarks. Run them from the checkout's root, on an otherwise idle machine."""
