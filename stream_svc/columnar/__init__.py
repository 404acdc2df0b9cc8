"""Array primitives on NumPy and Arrow. They know nothing of jobs."""
