"""The HTML report of a clustering."""
