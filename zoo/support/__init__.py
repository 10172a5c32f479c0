"""Helpers that every package may use. `display` is imported by the checker's worker: no JAX."""
