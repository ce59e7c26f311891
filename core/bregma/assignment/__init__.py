"""Nearest-center kernels, and the k-means objective."""
