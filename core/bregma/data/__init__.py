"""Input formats (dense, CSR, bits, condensed distances), their validation, and duplicates."""
