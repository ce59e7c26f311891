"""Input formats, and the conversion of their content to an array or a table."""
