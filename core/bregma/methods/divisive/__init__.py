"""Divisive hierarchies."""
