"""Trains the zoo's networks on a user's data: recipes, single trainings, sweeps and advice."""

from zoo.training.pipeline import train
from zoo.training.run import Run

__all__ = ["Run", "train"]
