"""Preprocessing that is fitted to the training rows, and the splits that choose those rows."""
