"""A scikit-learn classifier and regressor, whose parameters are the options of `zoo.train`."""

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
_NUMERIC_INPUT: dict[str, Any] = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}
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
class _ZooEstimator(_Parameters, BaseEstimator):  # type: ignore[misc]
    """The parameters and input handling that both estimators share."""

    random_state: int | np.random.RandomState | None = 0

    def _read(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None) -> Dataset:
        """A DataFrame with named columns is read as a table, with its categories and dates."""
        x: Any = X
        if _is_table(X):
            validate_data(self, X, y, skip_check_array=True)
            check_consistent_length(X, y)
            data = read(x)
        else:
            x, y = validate_data(
                self, X, y, multi_output=True, ensure_min_samples=2, **_NUMERIC_INPUT
            )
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

    def _validate_inputs(self, X: ArrayLike) -> Any:
        check_is_fitted(self)
        if not self.model_.inputs.schema.is_table:
            x = validate_data(self, X, reset=False, **_NUMERIC_INPUT)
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
class ZooClassifier(ClassifierMixin, _ZooEstimator):  # type: ignore[misc]
    """A neural network classifier for binary, multiclass and multilabel targets.

    Args:
        class_weight: `"balanced"`, or a dict from class to weight.
        threshold: The probability above which the positive class, or a label, is predicted.
        random_state: The random seed.
        **options: Options of `zoo.train`, such as `hidden` and `lr`. None uses the default.

    Attributes:
        classes_: The class labels.
        model_: The trained `zoo.Predictor`.
        history_: The cost at each step, as in `Run.history`.
        advice_: Problems with the training, as in `Run.advice`.

    Examples:
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> classifier = ZooClassifier(hidden=8, steps=200).fit(X, y)
        >>> classifier.predict(X[:2]).tolist()
        [0, 0]
        >>> classifier.predict_proba(X[:2]).shape
        (2, 3)
    """

    class_weight: str | Mapping[Any, float] | None = None
    threshold: float | None = None

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Trains the model.

        Args:
            X: An array or a DataFrame, with one row per example.
            y: One class per row, or a matrix of 0/1 labels.
            sample_weight: A non-negative weight for each row.

        Returns:
            The fitted estimator.
        """
        data = self._read(X, y, sample_weight)
        check_classification_targets(data.y)
        if (output := asked_output(self.get_params())) in ("linear", "relu"):
            raise InputError(f"A {output} output is for regression. Use ZooRegressor.")
        assert data.y is not None
        if type_of_target(data.y) == "multilabel-indicator":
            self.classes_ = np.arange(data.y.shape[1])
            columns = Labelling(tuple(map(str, self.classes_)), from_table=True)
            data = replace(data, labelling=columns)
        else:
            self.classes_, codes = np.unique(column_or_1d(data.y, warn=True), return_inverse=True)
            named = Labelling(order=tuple(range(len(self.classes_))))
            data = replace(data, y=codes, labelling=named)
        self._train(data, class_weight=self._class_weights_by_index())
        return self

    def predict(self, X: ArrayLike) -> Shaped[np.ndarray, "m ..."]:
        """Predicts the classes.

        Args:
            X: Inputs with the same columns as in `fit`.

        Returns:
            One class per row, or a matrix of 0/1 labels.
        """
        rows = self._validate_inputs(X)
        codes = self.model_.predict(rows)
        return codes if codes.ndim > 1 else self.classes_[codes]

    def predict_proba(self, X: ArrayLike) -> Float[np.ndarray, "m classes"]:
        """Predicts the probability of each class.

        Args:
            X: Inputs with the same columns as in `fit`.

        Returns:
            One column for each of `classes_`. Rows sum to 1 unless the target is multilabel.
        """
        rows = self._validate_inputs(X)
        probabilities = self.model_.probabilities(rows).astype(np.float64)
        if self.model_.target.task == "labels":
            return probabilities
        probabilities += np.finfo(np.float64).tiny  # every sigmoid may have rounded to 0
        return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))

    def _class_weights_by_index(self) -> str | dict[int, float] | None:
        if not isinstance(self.class_weight, Mapping):
            return self.class_weight
        codes = {label: code for code, label in enumerate(self.classes_.tolist())}
        unknown_labels = [label for label in self.class_weight if label not in codes]
        # A fold may lack a class, so an unknown label is an error only if a class has no weight.
        if unknown_labels and any(label not in self.class_weight for label in codes):
            raise unknown("class", unknown_labels[0], codes)
        return {code: self.class_weight.get(label, 1.0) for label, code in codes.items()}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class ZooRegressor(RegressorMixin, _ZooEstimator):  # type: ignore[misc]
    """A neural network regressor for one or several targets.

    Args:
        random_state: The random seed.
        **options: Options of `zoo.train`, such as `hidden` and `lr`. None uses the default.

    Attributes:
        model_: The trained `zoo.Predictor`.
        history_: The cost at each step, as in `Run.history`.
        advice_: Problems with the training, as in `Run.advice`.

    Examples:
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True)
        >>> ZooRegressor(hidden=4, steps=50).fit(X, y).predict(X[:2]).shape
        (2,)
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Trains the model.

        Args:
            X: An array or a DataFrame, with one row per example.
            y: One value per row, or one column per target.
            sample_weight: A non-negative weight for each row.

        Returns:
            The fitted estimator.
        """
        data = self._read(X, y, sample_weight)
        values = np.asarray(data.y, np.float64)
        output = asked_output(self.get_params()) or "linear"
        if output not in ("linear", "relu"):
            raise InputError(f"A {output} output is for classification. Use ZooClassifier.")
        self._train(replace(data, y=values), output=output)
        return self

    def predict(self, X: ArrayLike) -> Float[np.ndarray, "m ..."]:
        """Predicts the targets.

        Args:
            X: Inputs with the same columns as in `fit`.

        Returns:
            One value per row, or one column per target.
        """
        rows = self._validate_inputs(X)
        return self.model_.predict(rows)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
