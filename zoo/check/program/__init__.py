"""Applies the general method to files, folders, notebooks, and functions that are already defined.

- `processes` starts a `worker`, in which `files` checks one of the `scripts`, `writes` diverted;
- `conventions` adds calls from `drivers/` to a program that trains nothing by itself;
- `functions` finds lines and fixes for the checks that are given functions;
- `report` puts a diagnosis into words, as one of the `results`;
- `accounting` adds what was checked and what was not, under the `names` that the program uses.
"""
