"""Checks the backprop in a program as it stands, on top of `zoo.check.tape`.

In reading order:

- `processes` starts a `worker`, in which `files` checks one of the `scripts`, with `writes`
  diverted and, if it trains nothing, the calls in `conventions` added;
- `training` finds the updates, `conditioning` chooses values, and `steps` reads a step at them;
- `optimizers` finds the gradient behind each update, and `costs` what it may be the gradient of;
- `agreement` compares the two at some `points`, `judging` puts all that together, and `doubts`
  tests the check itself before anything is called wrong;
- `blame` finds the first value that is not among the `true_gradients`,
  and `related` the statements that bear on it;
- `expression_edits`, `missing_parts` and `statement_edits` propose `edits` from a `vocabulary`,
  `screening` ranks them, and `repair` runs them;
- `diagnosis` proves each fix at fresh values, and `report` gives the `results`;
- `functions` does the same for functions that are already defined.
"""
