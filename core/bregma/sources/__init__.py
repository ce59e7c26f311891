"""The `source` input: Parquet files under a root directory, read one shard at a time."""
