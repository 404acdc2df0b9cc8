"""Shows what the service would make of a file or a topic, and writes nothing."""
