"""The HTTP server. It moves bytes and never parses a body."""
