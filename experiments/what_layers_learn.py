"""Does the first layer detect edges, and do deeper layers detect whole objects?

A first-layer unit is shown by drawing its weights as an image. A deeper unit is shown by the mean
of the test images that activate it most. A second figure shows those images themselves.
"""

import _data
import jax
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import zoo
from zoo import Lab, nn, plots, run_experiment

HIDDEN = [64, 32, 16]
SHOWN, TOP = 8, 20  # units drawn from each layer, and images kept for each unit


def experiment(lab: Lab) -> None:
    tasks = _data.image_tasks(lab)
    size = (5.5 * len(tasks), 4.6)
    figure, axes = plots.figure(4, len(tasks), size, squeeze=False)
    examples, example_axes = plots.figure(3, len(tasks), (size[0], 7), squeeze=False)
    for task, column, example_column in zip(tasks, axes.T, example_axes.T, strict=True):
        inspect_units(lab, task, column, example_column)
    lab.save(figure)
    lab.save(examples, "_examples")


def locality(weights: np.ndarray) -> float:
    """The largest fraction of a unit's squared norm in any patch a third as wide as the image."""
    energy = (weights**2).reshape(*weights.shape[:2], -1).sum(axis=2)
    patch = [round(side / 3) for side in energy.shape]
    return float(sliding_window_view(energy, patch).sum(axis=(2, 3)).max() / energy.sum())


def purity(labels: np.ndarray) -> float:
    return np.unique(labels, return_counts=True)[1].max() / len(labels)


def inspect_units(lab: Lab, task: _data.Task, axes: np.ndarray, example_axes: np.ndarray) -> None:
    # The L2 penalty decays the random initial weights, leaving only what was learned.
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
        top_images = np.argsort(-A[l][units], axis=1)[:, :TOP]
        plots.pictures(axes[l], x[top_images[:SHOWN]].mean(axis=1))
        axes[l].set_title(f"Layer {l}: the mean of each unit's top {TOP} images", size=10)
        top = top_images[:SHOWN, :3].T
        plots.pictures(example_axes[l - 1], x[top.ravel()], columns=top.shape[1])
        example_axes[l - 1].set_title(f"Layer {l}: each column shows a unit's top three", size=10)
        one_class = np.mean([purity(task.test.y[chosen]) for chosen in top_images])
        rows.append({"layer": l, "active units": len(units), "purity": one_class})
        if l == 1:
            weights = model.params["W1"][units].reshape(-1, *x.shape[1:])

    plots.pictures(axes[0], weights[:SHOWN], signed=True)
    name, accuracy = plots.plain(task.name), trained.scores["test"]["accuracy"]
    axes[0].set_title(
        f"{name}: {accuracy:.0%} accuracy\n\nLayer 1: weights (lighter: positive)", size=10
    )

    pure = lab.table(f"Share of a unit's top pictures in one class: {task.name}", rows).purity
    local = np.median([locality(unit) for unit in weights])
    noise = locality(np.random.default_rng(0).normal(size=x.shape[1:]))
    lab.claim(
        f"On {task.name}, first-layer units are localised, like edge detectors.",
        local > 0.5,
        f"The median unit has {local:.0%} of its squared norm in one patch a third as wide as the "
        f"image. Random weights have {noise:.0%}.",
    )
    lab.claim(
        f"On {task.name}, deeper units are more selective for one class.",
        pure[3] > pure[1] + 0.05,
        f"Of a unit's top {TOP} images, the fraction in the most common class is "
        f"{', '.join(f'{fraction:.0%} in layer {l}' for l, fraction in pure.items())}.",
    )


if __name__ == "__main__":
    run_experiment(experiment, __doc__, _data.OPTIONS)
