"""Exact agglomerative hierarchies."""
