"""The places that can hold a lake: a directory, or an S3 bucket."""
