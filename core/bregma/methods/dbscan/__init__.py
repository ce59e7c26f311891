"""DBSCAN: clusters of rows that are dense at one radius."""
