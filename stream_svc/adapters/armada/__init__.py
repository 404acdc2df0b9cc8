"""Armada's `EventSequence` messages, in protobuf."""
