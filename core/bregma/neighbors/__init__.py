"""Nearest-neighbor searches and minimum spanning trees."""
