"""Checks and tidies the lake: `verify` and `compact`."""
