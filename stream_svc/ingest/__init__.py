"""`ingest`: files into the lake, with no broker."""
