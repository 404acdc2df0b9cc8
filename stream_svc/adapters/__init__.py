"""Translates each scheduler's own formats into events. Pure: no I/O and no clock."""
