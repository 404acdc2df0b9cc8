"""The event, the lifecycle's states and the tables."""
