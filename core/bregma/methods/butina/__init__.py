"""Butina clustering: each cluster lies within one radius of its medoid."""
