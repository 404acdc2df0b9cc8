"""Mappings: a SELECT that makes events of a record of any shape."""
