"""The default for a table: a few candidate networks, cross-validated together, then averaged.

`candidates` says what is trained, `members` trains it, `stacking` weighs the candidates by their
out-of-fold errors, and `fitting` writes their average as one ordinary network.
"""
