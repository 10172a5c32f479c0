"""Finds the statement at which a gradient goes wrong, and an edit that makes the check pass.

In reading order:

- `true_gradients` decides whether a value is correct, `backward` classifies the values of a
  backward pass with it, and `blame` finds the first wrong value.
- `related` ranks the statements that may have caused that value.
- `templates` is the table of `edits`. Its `placeholders` are filled from the `vocabulary` of a
  statement. `statement_edits` adds the edits that move or insert statements.
- `screening` evaluates edits in place, and `search` runs them in order of priority.
- `diagnosis` confirms each fix at new parameter values, and moves on to the next mistake.
- `report` puts the diagnosis into words.
"""
