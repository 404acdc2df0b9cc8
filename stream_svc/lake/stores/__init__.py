"""The places that can hold a lake: a directory, or a bucket of S3, GCS or Azure."""
