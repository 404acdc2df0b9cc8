"""Armada's `EventSequence` messages, in protobuf."""

from stream_svc.adapters.armada.adapter import Armada

__all__ = ["Armada"]
