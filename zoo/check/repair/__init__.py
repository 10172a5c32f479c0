"""Finds where a wrong gradient goes wrong, and an edit under which the check passes.

In reading order:

- `true_gradients` tells which backward values are right, and `blame` finds the first that is not;
- `related` adds the statements that bear on that one;
- `expression_edits`, `missing_parts` and `statement_edits` propose `edits` from a `vocabulary`;
- `screening` evaluates them in place, and `search` runs the likeliest;
- `diagnosis` proves each fix at fresh values, and goes on to the next mistake.
"""
