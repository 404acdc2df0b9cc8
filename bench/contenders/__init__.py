"""What a user would pick instead of the service, each doing the same core work."""
