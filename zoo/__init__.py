"""Check gradients, train small networks, and sweep them or any other JAX model.

Names are imported on first use, so `import zoo` is quick and leaves JAX's settings alone.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from zoo.errors import DivergedError as DivergedError
from zoo.errors import InputError as InputError
from zoo.errors import ZooWarning as ZooWarning

__version__ = "0.2.0"

if TYPE_CHECKING:
    from zoo import nn as nn
    from zoo import plots as plots
    from zoo.check import assert_gradient as assert_gradient
    from zoo.check import check_backprop as check_backprop
    from zoo.check import check_file as check_file
    from zoo.check import check_folder as check_folder
    from zoo.check import check_function as check_function
    from zoo.check import check_layer as check_layer
    from zoo.check import check_models as check_models
    from zoo.check import check_notebook as check_notebook
    from zoo.data import Dataset as Dataset
    from zoo.data import read as read
    from zoo.data import split as split
    from zoo.engine import Task as Task
    from zoo.nn import describe as describe
    from zoo.predictor import Predictor as Predictor
    from zoo.store import load as load
    from zoo.sweeps import Sweep as Sweep
    from zoo.sweeps import log_range as log_range
    from zoo.sweeps import sweep_task as sweep_task
    from zoo.tracing import trace as trace
    from zoo.training import Run as Run
    from zoo.training import train as train
    from zoo.training.sweep import load_sweep as load_sweep
    from zoo.training.sweep import sweep as sweep
else:
    _HOMES = {
        "check": (
            "assert_gradient",
            "check_backprop",
            "check_file",
            "check_folder",
            "check_function",
            "check_layer",
            "check_models",
            "check_notebook",
        ),
        "data": ("Dataset", "read", "split"),
        "engine": ("Task",),
        "nn": ("describe",),
        "plots": (),
        "predictor": ("Predictor",),
        "store": ("load",),
        "sweeps": ("Sweep", "log_range", "sweep_task"),
        "tracing": ("trace",),
        "training": ("Run", "train"),
        "training.sweep": ("load_sweep", "sweep"),
    }
    _HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
    __all__ = ["DivergedError", "InputError", "ZooWarning", "nn", *_HOME_OF]

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            return import_module(f"zoo.{name}")
        if name in _HOME_OF:
            return getattr(import_module(f"zoo.{_HOME_OF[name]}"), name)
        raise AttributeError(f"module 'zoo' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
