"""Each module is a suite: its docstring is the title, and `run_suite(harness)` runs it."""
