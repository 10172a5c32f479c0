"""How do the optimizers cross a narrow valley?

The surface is the squared loss of two weights whose inputs differ tenfold in scale. Gradient
descent, RMSprop and Adam each use whichever of 200 constant learning rates converges soonest.
Momentum keeps the learning rate of gradient descent, so that only β differs between their paths.
The valley is aligned with an axis, which is the best case for RMSprop and Adam.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from zoo import Lab, nn, plots, run_experiment
from zoo.training.optimizers import build

NET = nn.deep((2, 1), output="linear")
START, MINIMUM = np.array([[-1.0, -2.0]]), np.array([[1.0, 2.0]])
STEPS, SHOWN, TOLERANCE = 600, 50, 1e-3
LEARNING_RATES = np.logspace(-2, 0, 200)
CONSTANTS = {"schedule": "constant", "beta2": 0.99, "epsilon": 1e-8}

X = np.random.default_rng(0).normal(size=(2, 200)) * [[3.0], [0.3]]
X -= X.mean(axis=1, keepdims=True)  # so that the bias stays at 0
Y = MINIMUM @ X


def descend(name: str, beta: float, lr: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The weights and the cost before each step."""
    optimizer = build(CONSTANTS | {"optimizer": name, "beta1": beta, "lr": lr})

    def step(carry: tuple, _: None) -> tuple:
        params, state = carry
        J, gradients = nn.cost_and_gradients(params, NET, X, Y)
        updates, state = optimizer.update(gradients | {"b1": jnp.zeros((1, 1))}, state, params)
        return (optax.apply_updates(params, updates), state), (params["W1"][0], J)

    params = {"W1": jnp.asarray(START), "b1": jnp.zeros((1, 1))}
    return jax.lax.scan(step, (params, optimizer.init(params)), length=STEPS)[1]


class Descent(NamedTuple):
    lr: float
    steps: int
    path: np.ndarray
    costs: np.ndarray


def fastest(name: str, learning_rates: np.ndarray, beta: float = 0.9) -> Descent:
    paths, costs = jax.device_get(jax.jit(jax.vmap(partial(descend, name, beta)))(learning_rates))
    # The cost must stay low, because momentum overshoots the minimum long before it settles.
    is_far = ~(costs < TOLERANCE * costs[:, :1])
    needed = STEPS - np.argmax(is_far[:, ::-1], axis=1)
    best = np.argmin(needed)
    return Descent(learning_rates[best], needed[best], paths[best], costs[best])


def draw_path(ax: plots.Axes, path: np.ndarray, colour: str) -> None:
    across, along = np.meshgrid(np.linspace(-1.6, 3.6, 120), np.linspace(-2.4, 3.6, 120))
    heights = np.mean((np.stack([across, along], axis=-1) @ X - Y) ** 2, axis=-1) / 2
    ax.contour(along, across, heights, np.logspace(-2, 1.5, 8), colors="0.85", linewidths=1)
    ax.plot(*path[:SHOWN, ::-1].T, color=colour, marker=".", ms=3, lw=1)
    ax.plot(*MINIMUM[0, ::-1], "k*", ms=10)
    ax.set(xlabel="weight of the small input", ylabel="weight of the large input")


def experiment(lab: Lab) -> None:
    lab.uses("200 synthetic examples with two inputs")
    plain = fastest("gd", LEARNING_RATES)
    descents = {
        "gradient descent": plain,
        "momentum 0.5": fastest("momentum", np.array([plain.lr]), beta=0.5),
        "momentum 0.9": fastest("momentum", np.array([plain.lr]), beta=0.9),
        "RMSprop": fastest("rmsprop", LEARNING_RATES),
        "Adam": fastest("adam", LEARNING_RATES),
    }

    figure, axes = plots.figure(2, 3, (11.5, 6.2))
    figure.suptitle(f"The first {SHOWN} steps towards the minimum (★)")
    curves, rows = axes[-1, -1], []
    for (name, descent), ax, colour in zip(
        descents.items(), axes.flat, plots.COLOURS, strict=False
    ):
        draw_path(ax, descent.path, colour)
        ax.set_title(f"{name}, learning rate {descent.lr:.2g}", size=11, color=colour)
        curves.plot(descent.costs[:120], color=colour, lw=1)
        across, along = np.abs(np.diff(descent.path, axis=0)).T
        rows.append(
            {
                "optimizer": name,
                "learning rate": descent.lr,
                "steps": descent.steps,
                "zigzag": across.sum(),
                "first_step": across[0] / along[0],
            }
        )
    curves.set(xlabel="step", ylabel="cost", yscale="log", ylim=(1e-4, 50), title="Costs")
    lab.save(figure)

    table = lab.table(f"Steps until the cost stays under {TOLERANCE:g} of its start", rows)
    gd, momentum, heavy, rmsprop, adam = table.itertuples()
    lab.claim(
        "Momentum damps the zigzag of gradient descent, and reaches the minimum sooner.",
        momentum.zigzag < gd.zigzag / 2 and momentum.steps < gd.steps,
        f"With β = 0.5, the distance travelled across the valley falls from {gd.zigzag:.0f} to "
        f"{momentum.zigzag:.0f}. The cost stays below 0.1% of its initial value after {gd.steps} "
        f"steps of gradient descent, {momentum.steps} with momentum, {rmsprop.steps} of RMSprop "
        f"and {adam.steps} of Adam.",
    )
    lab.claim(
        "More momentum is better still.",
        heavy.steps < momentum.steps,
        f"With β = 0.9, the distance is {heavy.zigzag:.0f} and it takes {heavy.steps} steps.",
    )
    lab.claim(
        "RMSprop and Adam move each weight about equally far, whatever the size of its gradient.",
        gd.first_step > 10 and np.allclose([rmsprop.first_step, adam.first_step], 1, atol=0.01),
        f"The first step of gradient descent is {gd.first_step:.0f} times as long in the steep "
        f"direction as in the other. The ratio is {rmsprop.first_step:.2f} for RMSprop and "
        f"{adam.first_step:.2f} for Adam.",
    )


if __name__ == "__main__":
    run_experiment(experiment, __doc__)
