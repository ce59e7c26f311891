"""One module for each operation: it validates, estimates memory, runs, and builds the result."""
