"""Durable jobs: a table of leases, a directory of files, and a runner on each replica."""
