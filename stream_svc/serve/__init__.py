"""The read-only site on a lake: its pages, its API and its metrics."""
