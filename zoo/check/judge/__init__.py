"""Decides whether a subject's gradients are those of its cost.

In reading order:

- `points` records a step at one set of parameter values, and computes its true gradients;
- `agreement` compares the two, and `judging` chooses the points and the cost;
- `confirmation` tests the check itself before anything is called wrong or correct.
"""
