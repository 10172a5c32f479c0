"""Do the kernels of the first convolution learn to detect edges?

An edge detector is a linear ramp: light on one side and dark on the other. Two of the nine basis
patterns of a 3×3 kernel are ramps, so a random kernel has 22% of its squared norm in them. The
figure also shows each trained kernel's response to an image of a disc.
"""

import _data
import jax
import numpy as np

import zoo
from zoo import Lab, layers, nn, plots, run_experiment

CHANNELS, SHOWN = (16, 16), 8
RAMP = np.array([[-1.0, 0.0, 1.0]] * 3) / np.sqrt(6)


def squared_norms(K: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each kernel, its squared norm and the part of it in horizontal and vertical ramps."""
    slopes = np.einsum("sij,ijno->sno", np.stack([RAMP, RAMP.T]), K)
    return np.sum(K**2, axis=(0, 1, 2)), np.sum(slopes**2, axis=(0, 1))


def experiment(lab: Lab) -> None:
    tasks = _data.image_tasks(lab)
    figure, axes = plots.figure(3, len(tasks), (5.5 * len(tasks), 3.6), squeeze=False)
    for task, column in zip(tasks, axes.T, strict=True):
        inspect_kernels(lab, task, column)
    lab.save(figure)


def inspect_kernels(lab: Lab, task: _data.Task, axes: np.ndarray) -> None:
    # The L2 penalty decays the random initial weights, leaving only what was learned.
    options = {"lr": 0.004, "l2": 0.005, "batch_size": 32, "validation": 0, "augment": "shift"}
    steps = lab.size(600, 1500, 10_000)
    trained = zoo.train(
        task.train, test=task.test, conv=CHANNELS, hidden=32, steps=steps, **options
    )
    net, K = trained.model.net, trained.model.params["K1"]
    start = np.asarray(nn.init(net, 0)["K1"])
    shown = np.argsort(-squared_norms(K)[0])[:SHOWN]

    down, across = np.ogrid[-1:1:32j, -1:1:32j]
    disc = np.broadcast_to((down**2 + across**2 < 0.5)[None, :, :, None], (1, 32, 32, K.shape[2]))
    convolution = layers.convolution(*K.shape[2:], bias=False)
    responses = jax.jit(convolution.forward)({"W": K}, disc.astype(K.dtype), None)[0][0]
    accuracy = trained.scores["test"]["accuracy"]
    rows = {
        f"{plots.plain(task.name)}: {accuracy:.0%} accuracy\n\nAt initialisation": start,
        "The same kernels, trained (the eight largest)": K,
    }
    for ax, (title, kernels) in zip(axes, rows.items(), strict=False):
        large = np.moveaxis(kernels[..., shown], 3, 0).repeat(10, axis=1).repeat(10, axis=2)
        plots.pictures(ax, large, signed=True)
        ax.set_title(title, size=10)
    plots.pictures(axes[2], np.moveaxis(np.asarray(responses)[..., shown], 2, 0), signed=True)
    axes[2].set_title("Their responses to a white disc (lighter: positive)", size=10)

    fractions = [
        {
            "kernels": name,
            "slopes": squared_norms(kernels)[1].sum() / squared_norms(kernels)[0].sum(),
        }
        for name, kernels in {"start": start, "trained": K}.items()
    ]
    before, after = lab.table(
        f"Share of the squared weights in slopes: {task.name}", fractions
    ).slopes
    lab.claim(
        f"On {task.name}, the first kernels become edge detectors.",
        after > 1.5 * before,
        f"Ramps make up {before:.0%} of their squared norm before training, and {after:.0%} after.",
    )


if __name__ == "__main__":
    run_experiment(experiment, __doc__, _data.OPTIONS)
