"""Simulation and training of the two small networks that `method=auto` ships with."""
