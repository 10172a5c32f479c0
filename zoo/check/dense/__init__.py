"""Finds the layer and the mistake in someone's backprop for a dense network.

In reading order:

- `probes` chooses the inputs, and `exact` knows the right answers at them;
- `answers` runs the user's function there;
- `equations` and `derivatives` list the ways in which each equation gets written;
- `fitting` tests whether one of those reproduces the user's numbers;
- `descent` uses that from the top layer down, rebuilding the user's own dZ as it goes;
- `factors` finds the fewest stray factors that account for the sizes;
- `unlisted` tells the form of a mistake that no rule has;
- `forward_mismatch` spots another network, and `conventions` another way to write this one;
- `blame` turns all that into mistakes, and `report` groups those into findings;
- `lines` gives each its line and its fix.
"""
