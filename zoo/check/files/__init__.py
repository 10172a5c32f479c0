"""Checks files, folders and notebooks.

- `processes` has the `launcher` start a `worker`, which runs under `isolation`;
- `checking` judges the training in one of the `scripts`, and gives the verdict;
- `derivatives` finds the rules that it gives to libraries, `courses` finds its exercises, and
  `separate` checks both;
- `survey` finds what was not compared.
"""
