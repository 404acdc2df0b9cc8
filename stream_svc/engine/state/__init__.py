"""The engine's keyed state: what it keeps between batches, and how that is stored."""
