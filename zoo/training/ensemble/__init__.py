"""The default for a table: a few candidate networks, cross-validated together, then averaged.

`candidates` says what is trained, `members` trains it, `stacking` weighs the candidates by their
out-of-fold errors, and `merging` writes their average as one ordinary network.
"""

from zoo.training.ensemble.candidates import Ensemble, folds_of, is_default, plan
from zoo.training.ensemble.fitting import train_ensemble

__all__ = ["Ensemble", "folds_of", "is_default", "plan", "train_ensemble"]
