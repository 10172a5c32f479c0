"""Finds problems with a training or its data, and suggests fixes."""
