"""Reading data of every format, splitting it, and the preprocessing that is saved with a model."""

from zoo.data.dataset import Dataset
from zoo.data.features.inputs import Inputs, fit_inputs
from zoo.data.features.splitting import folds, split
from zoo.data.features.target import Target, fit_target
from zoo.data.readers.builtin import BUILT_IN
from zoo.data.readers.request import Reading
from zoo.data.readers.sources import Source, read, read_like

__all__ = [
    "BUILT_IN",
    "Dataset",
    "Inputs",
    "Reading",
    "Source",
    "Target",
    "fit_inputs",
    "fit_target",
    "folds",
    "read",
    "read_like",
    "split",
]
