"""Distortion, scatter, separation, silhouette and agreement, and the selection of k."""
