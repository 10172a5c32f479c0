"""A trained model: its predictions, its intervals, and how it is saved."""
