"""Checks the gradient of any cost, over any pytree.

- `layers` makes a cost of a layer, in any of the forms that `interfaces` knows;
- `objective` turns the user's two functions into functions of a list of float64 arrays,
  with `precision` for code that is written for narrower types;
- `evidence` compares a leaf's gradient with finite differences, or with autodiff;
- `naming` says what is wrong with a leaf, and `report` gives the verdict;
- `supplied` finds its line and its fix, with the user's functions rewritten by `live`.
"""
