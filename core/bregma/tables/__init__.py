"""Readers that convert files and data frames to a `Table` of Arrow columns."""
