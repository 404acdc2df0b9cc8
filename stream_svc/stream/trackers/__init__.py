"""What follows a stream beside its engine: job sets and pools."""
