"""`scripts/benchmark sweeps`, and the programs that it times."""
