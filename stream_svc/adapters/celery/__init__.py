"""Celery's task events, as its broker carries them or as a receiver wrote them down."""

from stream_svc.adapters.celery.adapter import Celery

__all__ = ["Celery"]
