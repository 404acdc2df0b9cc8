"""Changes a lake's rows: replays jobs from their events, and commits the difference."""
