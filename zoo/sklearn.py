"""The zoo as scikit-learn estimators. Their parameters are `zoo.train`'s options."""

from collections.abc import Mapping
from dataclasses import dataclass, make_dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Shaped
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from zoo.config import Config
from zoo.data import read
from zoo.data.dataset import Dataset, Labelling
from zoo.errors import InputError, unknown, warn
from zoo.training import train
from zoo.training.network import asked_output

_DEFAULTS = {"recipe": "auto", "dtype": "float32"}
_NUMBERS: dict[str, Any] = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}
_Parameters: Any = make_dataclass(
    "_Parameters",
    [
        (name, annotation.__origin__ | None, _DEFAULTS.get(name))
        for name, annotation in Config.__annotations__.items()
        if name not in ("seed", "features", "class_weight", "threshold", "conv", "augment")
    ],
    kw_only=True,
    eq=False,
    repr=False,
)


@dataclass(kw_only=True, eq=False, repr=False)
class _Zoo(_Parameters, BaseEstimator):  # type: ignore[misc]
    """None leaves an option to the recipe."""

    random_state: int | np.random.RandomState | None = 0

    def _read(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None) -> Dataset:
        """A DataFrame with named columns is a table, with its categories, dates and gaps."""
        x: Any = X
        if _is_table(X):
            validate_data(self, X, y, skip_check_array=True)
            check_consistent_length(X, y)
            data = read(x)
        else:
            x, y = validate_data(self, X, y, multi_output=True, ensure_min_samples=2, **_NUMBERS)
            if np.isnan(x).any():  # only a table can have missing values
                data = read(pd.DataFrame(x).add_prefix("x"))
            else:
                data, self._medians = Dataset(x), np.median(x, axis=0)
        data = replace(data, y=check_array(y, ensure_2d=False, dtype=None))
        if sample_weight is None:
            return data
        weights = check_array(sample_weight, ensure_2d=False, dtype=float, ensure_non_negative=True)
        if weights.shape != (len(x),) or not weights.any():
            raise InputError(
                f"sample_weight needs one weight for each of the {len(x)} rows, not all zero. "
                f"It has shape {weights.shape}."
            )
        return replace(data, weights=weights).take(weights > 0)

    def _train(self, data: Dataset, **overrides: Any) -> None:
        options = self.get_params() | overrides
        seed = options.pop("random_state")
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        run = train(data, seed=seed, **options)
        self.model_, self.history_, self.advice_ = run.model, run.history, run.advice
        warn(run.advice)

    def _rows(self, X: ArrayLike) -> Any:
        check_is_fitted(self)
        if not self.model_.inputs.schema.is_table:
            x = validate_data(self, X, reset=False, **_NUMBERS)
            return np.where(np.isnan(x), self._medians, x) if np.isnan(x).any() else x
        if _is_table(X):
            return validate_data(self, X, skip_check_array=True, reset=False)
        return validate_data(self, X, dtype=None, ensure_all_finite=False, reset=False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _is_table(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns)


@dataclass(kw_only=True, eq=False, repr=False)
class ZooClassifier(ClassifierMixin, _Zoo):  # type: ignore[misc]
    """For one class a row, or for a matrix of 0/1 labels.

    After `fit`: `classes_`, `model_` (a `zoo.Predictor`), `history_` and `advice_`.
    """

    class_weight: str | Mapping[Any, float] | None = None
    threshold: float | None = None

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        data = self._read(X, y, sample_weight)
        check_classification_targets(data.y)
        if (output := asked_output(self.get_params())) in ("linear", "relu"):
            raise InputError(f"A {output} output gives quantities. Use ZooRegressor.")
        assert data.y is not None
        if type_of_target(data.y) == "multilabel-indicator":
            self.classes_ = np.arange(data.y.shape[1])
            columns = Labelling(tuple(map(str, self.classes_)), from_table=True)
            data = replace(data, labelling=columns)
        else:
            self.classes_, codes = np.unique(column_or_1d(data.y, warn=True), return_inverse=True)
            named = Labelling(order=tuple(range(len(self.classes_))))
            data = replace(data, y=codes, labelling=named)
        self._train(data, class_weight=self._weights_by_code())
        return self

    def predict(self, X: ArrayLike) -> Shaped[np.ndarray, "m ..."]:
        rows = self._rows(X)
        found = self.model_.predict(rows)
        return found if found.ndim > 1 else self.classes_[found]

    def predict_proba(self, X: ArrayLike) -> Float[np.ndarray, "m classes"]:
        """With one class a row, even independent sigmoids are scaled to sum to 1."""
        rows = self._rows(X)
        found = self.model_.probabilities(rows).astype(np.float64)
        if self.model_.target.task == "labels":
            return found
        found += np.finfo(np.float64).tiny  # every sigmoid may have rounded to 0
        return np.asarray(found / found.sum(axis=1, keepdims=True))

    def _weights_by_code(self) -> str | dict[int, float] | None:
        if not isinstance(self.class_weight, Mapping):
            return self.class_weight
        codes = {label: code for code, label in enumerate(self.classes_.tolist())}
        strangers = [label for label in self.class_weight if label not in codes]
        # A fold may lack a class. It is a mistake only if some class is then left with no weight.
        if strangers and any(label not in self.class_weight for label in codes):
            raise unknown("class", strangers[0], codes)
        return {code: self.class_weight.get(label, 1.0) for label, code in codes.items()}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class ZooRegressor(RegressorMixin, _Zoo):  # type: ignore[misc]
    """For one target or several. After `fit`: `model_`, `history_` and `advice_`."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        data = self._read(X, y, sample_weight)
        values = np.asarray(data.y, np.float64)
        output = asked_output(self.get_params()) or "linear"
        if output not in ("linear", "relu"):
            raise InputError(f"A {output} output gives classes. Use ZooClassifier.")
        self._train(replace(data, y=values), output=output)
        return self

    def predict(self, X: ArrayLike) -> Float[np.ndarray, "m ..."]:
        rows = self._rows(X)
        return self.model_.predict(rows)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
