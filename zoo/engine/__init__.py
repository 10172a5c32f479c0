"""Trains many trials of any `Task` at once, with no knowledge of networks or data formats.

A *trial* is one training run. Trials that share a compiled *program* form a *group*. A *lane* is
the trials that one device trains together under `vmap`, and a *chunk* is one lane per device. A
single CPU device trains one chunk per core. A *block* is a run of steps that executes without
returning to Python.
"""

from zoo.engine.lanes import Compiler
from zoo.engine.loop import train_all, train_queues
from zoo.engine.outcome import Outcome
from zoo.engine.task import Data, Task, Trial
from zoo.engine.tracking import Timings, Tracker
from zoo.engine.trainer import Trainer

__all__ = [
    "Compiler",
    "Data",
    "Outcome",
    "Task",
    "Timings",
    "Tracker",
    "Trainer",
    "Trial",
    "train_all",
    "train_queues",
]
