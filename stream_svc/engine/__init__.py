"""The lifecycle engine. Pure: time is passed in."""
