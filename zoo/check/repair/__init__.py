"""Finds where a wrong gradient goes wrong, and an edit under which the check passes.

In reading order:

- `true_gradients` tells whether a value is right, `backward` sorts a backward pass by that, and
  `blame` finds the first value that is wrong;
- `related` adds the statements that bear on that one;
- `expression_edits`, `missing_parts` and `statement_edits` propose `edits` from a `vocabulary`;
- `screening` evaluates them in place, and `search` runs the likeliest;
- `diagnosis` proves each fix at fresh values, and goes on to the next mistake.
"""
