"""Benchmarks of Bregma against peer libraries. See `python -m benchmarks --help`."""
