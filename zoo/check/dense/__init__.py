"""Checks backprop for a declared dense network, and names each mistake from its numbers alone.

In reading order:

- `probes` chooses the inputs, `exact` gives the true values there, and `observations` the user's;
- `conventions` and `forward_mismatch` detect code that computes a different network;
- `rules` lists the common ways to write each equation, and `layers` finds which of them the code
  follows, from the top layer down;
- `factors` finds the fewest extra factors, and `forms` classifies an error that no rule gives;
- `blame` turns all that into `mistakes`, and `report` groups those into findings;
- `lines` gets each finding's line and fix from the general method;
- `files` runs the check in a worker, for a function that is named on the command line.
"""
