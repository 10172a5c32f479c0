"""Does the first layer find edges, and do deeper layers find whole things?

A first-layer unit's weights are a picture. A deeper unit is shown by the test pictures that excite
it most: their mean here, and the pictures themselves in a second figure.
"""

import _data
import jax
import numpy as np
from _lab import Lab, run
from numpy.lib.stride_tricks import sliding_window_view

import zoo
from zoo import nn, plots

HIDDEN = [64, 32, 16]
SHOWN, TOP = 8, 20  # units drawn from each layer, and pictures kept for each unit


def experiment(lab: Lab) -> None:
    tasks = _data.pictures(lab)
    size = (5.5 * len(tasks), 4.6)
    figure, axes = plots.figure(4, len(tasks), size, squeeze=False)
    examples, example_axes = plots.figure(3, len(tasks), (size[0], 7), squeeze=False)
    for task, column, example_column in zip(tasks, axes.T, example_axes.T, strict=True):
        look_inside(lab, task, column, example_column)
    lab.save(figure)
    lab.save(examples, "_examples")


def locality(weights: np.ndarray) -> float:
    """The share of a unit's squared weights in its heaviest patch, a third of each side long."""
    energy = (weights**2).reshape(*weights.shape[:2], -1).sum(axis=2)
    patch = [round(side / 3) for side in energy.shape]
    return float(sliding_window_view(energy, patch).sum(axis=(2, 3)).max() / energy.sum())


def purity(labels: np.ndarray) -> float:
    return np.unique(labels, return_counts=True)[1].max() / len(labels)


def look_inside(lab: Lab, task: _data.Task, axes: np.ndarray, example_axes: np.ndarray) -> None:
    # The penalty wears away the random start, and leaves what was learnt.
    options = {"optimizer": "adam", "lr": 0.002, "l2": 0.005, "batch_size": 64, "validation": 0}
    steps = lab.size(600, 3000, 20_000)
    trained = zoo.train(
        task.train, test=task.test, features="pixels", hidden=HIDDEN, steps=steps, **options
    )
    model, x = trained.model, task.test.x
    _, A = jax.device_get(jax.jit(nn.forward)(model.params, model.net, model.encode(task.test).T))

    rows = []
    for l in (1, 2, 3):
        # The units that vary most come first, and those that the penalty has silenced are dropped.
        variation = A[l].std(axis=1)
        units = np.argsort(-variation)[: np.sum(variation > 0.05 * variation.max())]
        favourites = np.argsort(-A[l][units], axis=1)[:, :TOP]
        plots.pictures(axes[l], x[favourites[:SHOWN]].mean(axis=1))
        axes[l].set_title(f"Layer {l}: the mean of each unit's top {TOP} pictures", size=10)
        top = favourites[:SHOWN, :3].T
        plots.pictures(example_axes[l - 1], x[top.ravel()], columns=top.shape[1])
        example_axes[l - 1].set_title(f"Layer {l}: a unit's top three in each column", size=10)
        one_class = np.mean([purity(task.test.y[chosen]) for chosen in favourites])
        rows.append({"layer": l, "active units": len(units), "purity": one_class})
        if l == 1:
            weights = model.params["W1"][units].reshape(-1, *x.shape[1:])

    plots.pictures(axes[0], weights[:SHOWN], signed=True)
    name, accuracy = plots.plain(task.name), trained.scores["test"]["accuracy"]
    axes[0].set_title(
        f"{name}: {accuracy:.0%} right\n\nLayer 1: weights (lighter: positive)", size=10
    )

    pure = lab.table(f"Share of a unit's top pictures in one class: {task.name}", rows).purity
    local = np.median([locality(unit) for unit in weights])
    noise = locality(np.random.default_rng(0).normal(size=x.shape[1:]))
    lab.claim(
        f"On {task.name}, first-layer units look at one small place, as an edge detector does.",
        local > 0.5,
        f"The median unit has {local:.0%} of its squared weights in its heaviest patch, a third "
        f"of each side long. Noise has {noise:.0%}.",
    )
    lab.claim(
        f"On {task.name}, deeper units answer more to one class.",
        pure[3] > pure[1] + 0.05,
        f"Of a unit's top {TOP} pictures, the share in one class is "
        f"{', '.join(f'{share:.0%} in layer {l}' for l, share in pure.items())}.",
    )


if __name__ == "__main__":
    run(experiment, __doc__, takes_data=True)
