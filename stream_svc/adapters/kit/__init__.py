"""The interface that every adapter implements, and the parts that adapters are built from."""
