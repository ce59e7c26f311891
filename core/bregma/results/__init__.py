"""Partition, Hierarchy, Tree and Model."""
