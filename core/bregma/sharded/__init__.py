"""k-means on rows that are loaded one shard at a time, locally or on a cluster."""
