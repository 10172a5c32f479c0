"""The default model for a table: several candidate networks, cross-validated and then averaged.

`candidates` chooses their settings, `members` trains them, `stacking` weights them by their
out-of-fold errors, and `fitting` merges them into one ordinary network.
"""
