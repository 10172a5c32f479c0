"""Helpers that every package may use: display, files and keyword arguments."""
