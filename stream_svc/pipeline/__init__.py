"""Drives records through the decoder and the engine into metrics and the lake."""
