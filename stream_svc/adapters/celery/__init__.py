"""Celery's task events."""
