"""Other libraries with their default settings.

Each predicts a regression target, or a probability for each class in sorted order. A library is
imported only when it runs, and the import is not timed.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

Fit = Callable[[pd.DataFrame, pd.Series, pd.DataFrame], np.ndarray]


def catboost() -> Fit:
    from catboost import CatBoostClassifier, CatBoostRegressor

    def fit(x: pd.DataFrame, y: pd.Series, new: pd.DataFrame) -> np.ndarray:
        kind = CatBoostRegressor if _is_regression(y) else CatBoostClassifier
        model = kind(
            cat_features=_text_columns(x), verbose=0, allow_writing_files=False, thread_count=1
        )
        return _fit_predict(model, *_with_categories(x, new), y)

    return fit


def lightgbm() -> Fit:
    from lightgbm import LGBMClassifier, LGBMRegressor

    def fit(x: pd.DataFrame, y: pd.Series, new: pd.DataFrame) -> np.ndarray:
        model = (LGBMRegressor if _is_regression(y) else LGBMClassifier)(verbose=-1, n_jobs=1)
        return _fit_predict(model, *_with_categories(x, new), y)

    return fit


def realmlp() -> Fit:
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    def fit(x: pd.DataFrame, y: pd.Series, new: pd.DataFrame) -> np.ndarray:
        kind = RealMLP_TD_Regressor if _is_regression(y) else RealMLP_TD_Classifier
        medians = x.median(numeric_only=True)  # it refuses missing numbers
        filled = _with_categories(x.fillna(medians), new.fillna(medians))
        return _fit_predict(kind(device="cpu", n_threads=1, random_state=0), *filled, y)

    return fit


def scikit_learn() -> Fit:
    from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
    from sklearn.impute import SimpleImputer
    from sklearn.neural_network import MLPClassifier, MLPRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    def fit(x: pd.DataFrame, y: pd.Series, new: pd.DataFrame) -> np.ndarray:
        one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
        columns = ColumnTransformer([("categories", one_hot, _text_columns(x))], remainder=numbers)
        model = make_pipeline(columns, MLPClassifier(random_state=0))
        if _is_regression(y):
            network = make_pipeline(columns, MLPRegressor(random_state=0))
            model = TransformedTargetRegressor(network, transformer=StandardScaler())
        return _fit_predict(model, *_with_categories(x, new), y)

    return fit


PEERS = {
    "CatBoost": catboost,
    "LightGBM": lightgbm,
    "RealMLP": realmlp,
    "scikit-learn": scikit_learn,
}


def _fit_predict(model: Any, x: pd.DataFrame, new: pd.DataFrame, y: pd.Series) -> np.ndarray:
    if _is_regression(y):
        return np.ravel(model.fit(x, y.to_numpy(float)).predict(new))
    return model.fit(x, np.unique(y.to_numpy(str), return_inverse=True)[1]).predict_proba(new)


def _is_regression(y: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(y)


def _text_columns(x: pd.DataFrame) -> list[str]:
    return [name for name in x if not pd.api.types.is_numeric_dtype(x[name])]


def _with_categories(x: pd.DataFrame, new: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    both = pd.concat([x, new])
    both = both.assign(
        **{n: both[n].fillna("missing").astype("category") for n in _text_columns(x)}
    )
    return both[: len(x)], both[len(x) :]
