"""`scripts/benchmark tables`, with its data sets and peer libraries."""
