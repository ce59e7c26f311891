"""Planning a codebook from Liu and Belkin's limit theorems (NIPS 2016)."""
