"""The `auto` recipe against scikit-learn's MLP at its defaults, on two real tables.

    ZOO_DATA=FOLDER python scripts/compare_accuracy.py

Both get the same training and test rows, and each figure is over the seeds 0, 1 and 2.
"""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor, make_column_selector
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import zoo

SEEDS = (0, 1, 2)


def every_fifth(data: zoo.Dataset) -> tuple[zoo.Dataset, zoo.Dataset]:
    tested = np.arange(len(data)) % 5 == 4
    return data.take(~tested), data.take(tested)


def data_sets(folder: Path) -> Iterator[tuple[str, zoo.Dataset, zoo.Dataset]]:
    houses = zoo.read(
        folder / "kc_house_data.csv", target="price", drop=["id", "date"], categories="zipcode"
    )
    yield "King County, R²", *every_fifth(houses)

    abalone = zoo.read(folder / "abalone.data", header=False, target=9)
    yield "Abalone, R²", abalone.take(slice(-1044)), abalone.take(slice(-1044, None))


def ours(train: zoo.Dataset, test: zoo.Dataset, seed: int) -> float:
    return zoo.train(train, test=test, seed=seed).scores["test"]["r2"]


def theirs(train: zoo.Dataset, test: zoo.Dataset, seed: int) -> float:
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = ColumnTransformer(
        [("categories", one_hot, make_column_selector(dtype_include="category"))],
        remainder=StandardScaler(),
    )
    network = make_pipeline(columns, MLPRegressor(random_state=seed))
    model = TransformedTargetRegressor(network, transformer=StandardScaler())
    return model.fit(train.x, train.y).score(test.x, test.y)


def verdict(our_scores: list[float], their_scores: list[float]) -> str:
    """Level, unless the means are further apart than either side's own seeds are."""
    lead = np.mean(our_scores) - np.mean(their_scores)
    if abs(lead) <= max(np.ptp(our_scores), np.ptp(their_scores)):
        return "level"
    return "ahead" if lead > 0 else "behind"


def main() -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    print("| Data | zoo | scikit-learn's MLP | zoo is |\n| --- | --- | --- | --- |")
    for name, train, test in data_sets(Path(os.environ["ZOO_DATA"])):
        sides = [[side(train, test, seed) for seed in SEEDS] for side in (ours, theirs)]
        cells = [f"{np.mean(s):.3f} ({min(s):.3f} to {max(s):.3f})" for s in sides]
        print(f"| {name} | {' | '.join(cells)} | {verdict(*sides)} |", flush=True)


if __name__ == "__main__":
    main()
