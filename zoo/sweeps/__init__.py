"""Hyperparameter sweeps of any task: search, pruning, ranking and storage.

A *setting* is one combination of hyperparameter values. A *trial* trains a setting with one seed on
one fold. Under successive halving, a *rung* is one round of training.
"""

from zoo.sweeps.result import Sweep
from zoo.sweeps.search import log_range
from zoo.sweeps.tasks import sweep_task

__all__ = ["Sweep", "log_range", "sweep_task"]
