"""Object stores, Parquet files and the commit protocol."""
