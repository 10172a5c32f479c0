"""Do gradients vanish through time in an RNN, and not in an LSTM?

The task is to recall the first token of a sequence after many random ones. Each step back in time
multiplies an RNN's gradient by its weights and by tanh′. An LSTM's memory multiplies it only by the
forget gate, which starts half open with a bias of 0, and almost fully open with a bias of 5.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import zoo
from zoo import Lab, layers, plots, run_experiment

CLASSES, WIDTH, DRAWS = 4, 24, 9
RECURRENT = {
    "RNN": layers.rnn(2 * CLASSES, WIDTH),
    "LSTM, forget bias 0": layers.lstm(2 * CLASSES, WIDTH, forget_bias=0),
    "LSTM, forget bias 5": layers.lstm(2 * CLASSES, WIDTH, forget_bias=5),
}


def model(h: dict) -> layers.Layer:
    return layers.chain(RECURRENT[h["layer"]], layers.last_step(), layers.dense(WIDTH, CLASSES))


def recall_task(examples: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Standardised one-hot tokens. The first is the label, and the rest use another alphabet."""
    tokens = np.random.default_rng(0).integers(CLASSES, size=(examples, length))
    tokens[:, 1:] += CLASSES
    x = np.eye(2 * CLASSES, dtype=np.float32)[tokens]
    return (x - x.mean(axis=(0, 1))) / x.std(), tokens[:, 0]  # initialisation assumes unit variance


def input_gradients(network: layers.Layer, x: np.ndarray, key: jax.Array) -> jax.Array:
    """The size of an untrained network's gradient at each step, from the last to the first."""
    params = network.init(key)
    y, cache = network.forward(params, x, None)
    _, dx = network.backward(params, cache, jnp.ones_like(y))
    return abs(dx).max(axis=-1).mean(axis=0)[::-1]


def experiment(lab: Lab) -> None:
    length, seeds = lab.size(40, 50, 100), lab.size(1, 3, 5)
    x, y = recall_task(1000, length)
    lab.uses(f"1,000 synthetic sequences of {length} tokens; 20% are held out for validation")
    over = {"layer": list(RECURRENT), "lr": lab.size([0.01], [0.003, 0.01], [0.001, 0.003, 0.01])}
    options = {"steps": lab.size(300, 500, 2000), "batch_size": 32, "validation": 0.2}
    sweep = zoo.sweep_task(zoo.as_task(model), (x, y), over, seeds=seeds, **options)
    trials = sweep.to_frame()

    figure, (gradients, curves) = plots.figure(1, 2, (10, 3.9))
    rows = []
    for name, colour, line in zip(RECURRENT, plots.COLOURS, plots.LINES, strict=False):
        measure = jax.jit(jax.vmap(partial(input_gradients, model({"layer": name}), x[:32])))
        sizes = np.asarray(measure(jax.random.split(jax.random.key(0), DRAWS)))
        sizes = sizes / sizes[:, :1]
        median = np.median(sizes, axis=0)
        gradients.semilogy(median, line, color=colour, label=name)
        gradients.fill_between(range(length), sizes.min(0), sizes.max(0), fc=colour, alpha=0.15)

        own = trials[trials.layer == name]
        best = own[own.lr == own.groupby("lr").validation_cost.mean().idxmin()]
        for trial in best.index:
            curves.plot(*sweep.curve(trial).T, line, color=colour)
        accuracy = best.validation_accuracy.mean()
        rows.append({"layer": name, "ratio": float(median[-1]), "accuracy": accuracy})
    gradients.set(xlabel="steps back in time", ylabel="relative size of the gradient")
    gradients.set_title(f"Before training (median and range of {DRAWS} seeds)")
    gradients.legend()
    curves.set(
        xlabel="training step",
        ylabel="validation cost",
        title="Learning to recall (a curve per seed)",
    )
    lab.save(figure)

    rnn, half_open, fully_open = lab.table(
        "Gradient at the first step, and recall", rows
    ).itertuples()
    lab.claim(
        "Gradients vanish through time in an RNN, and not in an LSTM whose forget gate is open.",
        rnn.ratio < 1e-4 and fully_open.ratio > 1e-2,
        f"Over {length} steps the gradient is multiplied by {rnn.ratio:.0e} in the RNN, and by "
        f"{fully_open.ratio:.2g} in the LSTM.",
    )
    lab.claim(
        "So the LSTM learns to recall the first token, and the RNN does not.",
        fully_open.accuracy > 0.9 and rnn.accuracy < 0.5,
        f"Their validation accuracies are {fully_open.accuracy:.0%} and {rnn.accuracy:.0%}. "
        f"Guessing gives {1 / CLASSES:.0%}.",
    )
    lab.claim(
        "An LSTM keeps its gradient whatever its forget bias.",
        half_open.ratio > 1e-2,
        f"With a bias of 0 the factor is {half_open.ratio:.0e}, and the accuracy "
        f"{half_open.accuracy:.0%}.",
    )


if __name__ == "__main__":
    run_experiment(experiment, __doc__)
