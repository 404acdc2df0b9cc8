"""The product's commit and compaction code over a faulty store, in simulated time."""
