"""Grid Engine's accounting file."""
