"""Each divergence and distance, defined once, and their sums by cluster."""
