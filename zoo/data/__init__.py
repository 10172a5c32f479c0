"""Reads data, splits it, and encodes it with transforms fitted to the training rows."""

from zoo.config import Reading
from zoo.data.dataset import Dataset
from zoo.data.features.fitting import fit_inputs
from zoo.data.features.inputs import Expansion, Inputs
from zoo.data.features.splitting import folds, split
from zoo.data.features.target import Target, fit_target
from zoo.data.readers.builtin import BUILT_IN
from zoo.data.sources import Source, read, read_like

__all__ = [
    "BUILT_IN",
    "Dataset",
    "Expansion",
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
