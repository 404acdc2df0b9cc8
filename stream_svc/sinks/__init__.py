"""The outputs that metrics are pushed to."""
