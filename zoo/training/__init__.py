"""The zoo's networks on a user's data: recipes, one training, sweeps, and advice."""

from zoo.training.run import Run
from zoo.training.single import train

__all__ = ["Run", "train"]
