"""Trains many trials of any `Task` at once. It knows nothing of networks or of data formats."""

from zoo.engine.lanes import Compiler
from zoo.engine.loop import train_all
from zoo.engine.outcome import Outcome
from zoo.engine.task import Data, Task, Trial
from zoo.engine.tracking import Timings, Tracker

__all__ = ["Compiler", "Data", "Outcome", "Task", "Timings", "Tracker", "Trial", "train_all"]
