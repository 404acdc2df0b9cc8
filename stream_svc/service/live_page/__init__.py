"""The replica's page for people."""
