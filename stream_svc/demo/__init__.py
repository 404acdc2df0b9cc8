"""A simulated cluster and an embedded broker."""
