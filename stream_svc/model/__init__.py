"""The event, the lifecycle's words and the tables."""
