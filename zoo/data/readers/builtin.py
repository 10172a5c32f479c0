"""Data that needs no file: the real sets that scikit-learn ships, and the course's flower."""

import numpy as np

from zoo.data.dataset import Dataset, Labelling
from zoo.data.labels import name_codes, named_classes
from zoo.data.readers.arrays import from_arrays
from zoo.data.readers.request import Request

_TARGETS = {
    "breast-cancer": "diagnosis",
    "diabetes": "progression",
    "iris": "species",
    "wine": "cultivar",
}
BUILT_IN = tuple(sorted(["digits", "flower", *_TARGETS]))


def read_builtin(name: str, request: Request) -> Dataset:
    if name == "flower":
        return from_arrays(*_flower(), name, request)
    from sklearn import datasets

    if name == "digits":
        x, y = datasets.load_digits(return_X_y=True)
        return from_arrays(x, y, name, request)
    from zoo.data.readers.tables import from_frame

    bunch = getattr(datasets, f"load_{name.replace('-', '_')}")(as_frame=True)
    target, y = _TARGETS[name], bunch.target.to_numpy()
    labelling = Labelling((target,), from_table=True)
    if "target_names" in bunch:
        labelling = named_classes(target, bunch.target_names.tolist())
        y = name_codes(y, labelling.numbered, name)
    return from_frame(bunch.data.assign(**{target: y}), name, request, labelling)


def _flower() -> tuple[np.ndarray, np.ndarray]:
    """Eight noisy petals in two colours. The draws are the course's, so its curves reproduce."""
    random = np.random.RandomState(1)
    petals = []
    for label in (0, 1):
        angle = np.linspace(3.12 * label, 3.12 * (label + 1), 200) + 0.2 * random.randn(200)
        radius = 4 * np.sin(4 * angle) + 0.2 * random.randn(200)
        petals.append(np.column_stack([radius * np.sin(angle), radius * np.cos(angle)]))
    return np.concatenate(petals), np.repeat([0, 1], 200)
