"""One package for each clustering method."""
