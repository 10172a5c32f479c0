"""Applies the general method to files, folders, notebooks, and functions that are already defined.

- `processes` starts a `worker`, in which `files` checks one of the `scripts` under `isolation`;
- `conventions` adds a driver to a program that does not train, such as one of the `courses`;
- `functions` finds lines and fixes for the checks that are given functions;
- `report` describes a diagnosis, as one of the `results`;
- `accounting` adds what was checked and what was not, under the `names` that the program uses.
"""
