"""HDBSCAN: density clusters with noise, from the spanning tree under mutual reachability."""
