"""Grid Engine's accounting file."""

from stream_svc.adapters.gridengine.adapter import GridEngine

__all__ = ["GridEngine"]
