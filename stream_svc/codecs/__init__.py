"""Bytes to events and back. Pure: no files, no network, no clock."""
