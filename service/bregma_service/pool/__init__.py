"""Warm worker processes, and the scheduling of tasks on them.

The server runs `scheduler`, `handle` and `launcher`. It launches one `fork_server` process, which
loads the kernels and forks each `worker`. The two sides share only `frames` and `shared_state`.
"""
