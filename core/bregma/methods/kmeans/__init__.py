"""k-means under Bregman divergences."""
