"""Checks the gradient of any cost, over any pytree.

- `objective` turns the user's two functions into functions of a list of float64 arrays;
- `differences` measures a slope, and how far it can be trusted;
- `evidence` sets a leaf's gradient against that, or against autodiff;
- `naming` says what is wrong with a leaf, and `report` gives the verdict.
"""
