"""The tables and the contestants of `scripts/compare_tables.py`."""
