"""Many trials of any task: choosing them, pruning them, and keeping their results."""

from zoo.sweeps.result import Sweep
from zoo.sweeps.search import log_range
from zoo.sweeps.tasks import sweep_task

__all__ = ["Sweep", "log_range", "sweep_task"]
