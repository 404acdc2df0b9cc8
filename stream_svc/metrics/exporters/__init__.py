"""The ways out for metrics: Prometheus over HTTP, Graphite and DogStatsD."""
