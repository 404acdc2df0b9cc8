"""One catalogue of metrics, their values and their outputs."""
