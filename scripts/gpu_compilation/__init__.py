"""Reads the programs that XLA compiles for a GPU. Run it as `scripts/compile_for_gpu`."""
