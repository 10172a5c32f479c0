"""The arithmetic that every check shares.

- `measures` compares two arrays, and fits one to others;
- `differences` takes finite differences, and measures the rounding error of a function;
- `device` chooses where JAX computes in float64.
"""
