"""How do the optimizers cross one narrow valley?

The surface is the squared loss of two weights, whose inputs differ tenfold in size. Each optimizer
starts at the same point, and takes the constant rate, of 31, that gets it near the bottom soonest.
This valley lies along an axis, which is the best case for RMSprop and Adam.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from _lab import Lab, run

from zoo import nn, plots
from zoo.training.optimizers import build

NET = nn.deep((2, 1), output="linear")
START, BOTTOM = np.array([[-1.0, -2.0]]), np.array([[1.0, 2.0]])
STEPS, NEAR = 600, 1e-3
CONSTANTS = {"schedule": "constant", "beta1": 0.9, "beta2": 0.99, "epsilon": 1e-8}

X = np.random.default_rng(0).normal(size=(2, 200)) * [[3.0], [0.3]]
X -= X.mean(axis=1, keepdims=True)  # so that the bias stays at 0
Y = BOTTOM @ X


def descend(name: str, lr: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The weights and the cost before each step."""
    optimizer = build(CONSTANTS | {"optimizer": name, "lr": lr})

    def step(carry: tuple, _: None) -> tuple:
        params, state = carry
        J, gradients = nn.cost_and_gradients(params, NET, X, Y)
        updates, state = optimizer.update(gradients | {"b1": jnp.zeros((1, 1))}, state, params)
        return (optax.apply_updates(params, updates), state), (params["W1"][0], J)

    params = {"W1": jnp.asarray(START), "b1": jnp.zeros((1, 1))}
    return jax.lax.scan(step, (params, optimizer.init(params)), length=STEPS)[1]


def experiment(lab: Lab) -> None:
    lab.uses("200 made-up examples of two inputs")
    figure, (surface, curves) = plots.figure(1, 2, (10, 4.2))
    across, up = np.meshgrid(np.linspace(-1.6, 3, 120), np.linspace(-2.4, 3.6, 120))
    heights = np.mean((np.stack([across, up], axis=-1) @ X - Y) ** 2, axis=-1) / 2
    surface.contour(across, up, heights, np.logspace(-2, 1.5, 8), colors="0.85", linewidths=1)

    rates, rows = np.logspace(-3, 0, 31), []
    for name in ("gd", "momentum", "rmsprop", "adam"):
        paths, costs = map(np.asarray, jax.jit(jax.vmap(lambda lr, n=name: descend(n, lr)))(rates))
        # Near means from then on: momentum passes the bottom at speed long before it settles.
        is_far = ~(costs < NEAR * costs[:, :1])
        needed = STEPS - np.argmax(is_far[:, ::-1], axis=1)
        best = int(np.argmin(needed))
        path = paths[best]
        surface.plot(*path.T, marker=".", ms=3, lw=1)
        curves.plot(costs[best, :200].clip(1e-6), label=f"{name}, rate {rates[best]:.2g}")
        first = np.abs(path[1] - path[0])
        rows.append(
            {
                "optimizer": name,
                "rate": rates[best],
                "steps": needed[best],
                "first_step_ratio": first[0] / first[1],
            }
        )
    surface.plot(*BOTTOM.T, "k*", ms=10)
    surface.set(
        xlabel="weight of the large input", ylabel="weight of the small input", title="Paths"
    )
    curves.set(xlabel="step", ylabel="cost", yscale="log", title="Costs")
    curves.legend(loc="upper right")
    lab.save(figure)

    table = lab.table(f"Steps until the cost stays under {NEAR:g} of its start", rows)
    steps, ratio = table.steps, table.first_step_ratio
    lab.claim(
        "Momentum crosses a valley sooner than plain descent.",
        steps.momentum < steps.gd,
        f"To stay under a thousandth of the first cost takes {steps.gd} steps of plain descent, "
        f"{steps.momentum} with momentum, {steps.rmsprop} of RMSprop and {steps.adam} of Adam.",
    )
    lab.claim(
        "RMSprop and Adam move each weight about as far, whatever its slope.",
        ratio.gd > 10 and np.allclose(ratio[["rmsprop", "adam"]], 1, atol=0.01),
        f"Plain descent's first step is {ratio.gd:.0f} times as long in the steep weight as in the "
        f"other. RMSprop's is {ratio.rmsprop:.2f} times, and Adam's {ratio.adam:.2f}.",
    )


if __name__ == "__main__":
    run(experiment, __doc__)
