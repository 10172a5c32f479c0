"""Built-in data: scikit-learn's small sets, and the deeplearning.ai course's flower."""

from dataclasses import replace
from functools import partial
from importlib import metadata

import numpy as np

from zoo.data.dataset import Dataset, Labelling
from zoo.data.labels import codes_to_labels, named_classes
from zoo.data.readers.arrays import from_arrays
from zoo.data.readers.request import Request
from zoo.support.files import cached

_TARGET_NAMES = {
    "breast-cancer": "diagnosis",
    "diabetes": "progression",
    "iris": "species",
    "wine": "cultivar",
}
BUILT_IN = tuple(sorted(["digits", "flower", *_TARGET_NAMES]))


def read_builtin(name: str, request: Request) -> Dataset:
    if name == "flower":
        return from_arrays(*_flower(), name, request)
    # Importing scikit-learn takes as long as importing JAX, so its arrays are cached.
    arrays = cached(name, metadata.version("scikit-learn"), partial(_from_scikit_learn, name))
    if name == "digits":
        return from_arrays(arrays["data"], arrays["target"], name, request)
    import pandas as pd

    target, y = _TARGET_NAMES[name], arrays["target"]
    labelling = Labelling((target,), from_table=True)
    if "target_names" in arrays:
        labelling = named_classes(target, arrays["target_names"].tolist())
        y = codes_to_labels(y, labelling.numbered, name)
    frame = pd.DataFrame(arrays["data"], columns=arrays["feature_names"].tolist())
    if request.labelled and not request.target:
        request = replace(request, target=labelling.names)
    dataset = from_arrays(frame.assign(**{target: y}), None, name, request)
    return replace(dataset, labelling=labelling) if request.target == labelling.names else dataset


def _from_scikit_learn(name: str) -> dict[str, np.ndarray]:
    from sklearn import datasets

    bunch = getattr(datasets, f"load_{name.replace('-', '_')}")()
    parts = ("data", "target", "feature_names", "target_names")
    return {part: np.asarray(bunch[part]) for part in parts if part in bunch}


def _flower() -> tuple[np.ndarray, np.ndarray]:
    """Eight noisy petals in two classes, with the course's random draws to reproduce its curves."""
    random = np.random.RandomState(1)
    petals = []
    for label in (0, 1):
        angle = np.linspace(3.12 * label, 3.12 * (label + 1), 200) + 0.2 * random.randn(200)
        radius = 4 * np.sin(4 * angle) + 0.2 * random.randn(200)
        petals.append(np.column_stack([radius * np.sin(angle), radius * np.cos(angle)]))
    return np.concatenate(petals), np.repeat([0, 1], 200)
