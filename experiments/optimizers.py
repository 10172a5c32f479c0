"""How do the optimizers cross a narrow valley?

The surface is the squared loss of two weights whose inputs differ tenfold in scale. Each optimizer
starts at the same point, and uses whichever of 31 constant learning rates converges soonest. The
valley is aligned with an axis, which is the best case for RMSprop and Adam.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from _lab import Lab, run

from zoo import nn, plots
from zoo.training.optimizers import build

NET = nn.deep((2, 1), output="linear")
START, MINIMUM = np.array([[-1.0, -2.0]]), np.array([[1.0, 2.0]])
STEPS, TOLERANCE = 600, 1e-3
CONSTANTS = {"schedule": "constant", "beta1": 0.9, "beta2": 0.99, "epsilon": 1e-8}

X = np.random.default_rng(0).normal(size=(2, 200)) * [[3.0], [0.3]]
X -= X.mean(axis=1, keepdims=True)  # so that the bias stays at 0
Y = MINIMUM @ X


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
    lab.uses("200 synthetic examples with two inputs")
    figure, (surface, curves) = plots.figure(1, 2, (10, 4.2))
    across, up = np.meshgrid(np.linspace(-1.6, 3, 120), np.linspace(-2.4, 3.6, 120))
    heights = np.mean((np.stack([across, up], axis=-1) @ X - Y) ** 2, axis=-1) / 2
    surface.contour(across, up, heights, np.logspace(-2, 1.5, 8), colors="0.85", linewidths=1)

    rates, rows = np.logspace(-3, 0, 31), []
    for name in ("gd", "momentum", "rmsprop", "adam"):
        paths, costs = map(np.asarray, jax.jit(jax.vmap(lambda lr, n=name: descend(n, lr)))(rates))
        # The cost must stay low, because momentum overshoots the minimum long before it settles.
        is_far = ~(costs < TOLERANCE * costs[:, :1])
        needed = STEPS - np.argmax(is_far[:, ::-1], axis=1)
        best = int(np.argmin(needed))
        path = paths[best]
        surface.plot(*path.T, marker=".", ms=3, lw=1)
        curves.plot(costs[best, :200].clip(1e-6), label=f"{name}, learning rate {rates[best]:.2g}")
        first = np.abs(path[1] - path[0])
        rows.append(
            {
                "optimizer": name,
                "rate": rates[best],
                "steps": needed[best],
                "first_step_ratio": first[0] / first[1],
            }
        )
    surface.plot(*MINIMUM.T, "k*", ms=10)
    surface.set(
        xlabel="weight of the large input", ylabel="weight of the small input", title="Paths"
    )
    curves.set(xlabel="step", ylabel="cost", yscale="log", title="Costs")
    curves.legend(loc="upper right")
    lab.save(figure)

    table = lab.table(f"Steps until the cost stays under {TOLERANCE:g} of its start", rows)
    steps, ratio = table.steps, table.first_step_ratio
    lab.claim(
        "Momentum crosses a valley sooner than plain gradient descent.",
        steps.momentum < steps.gd,
        f"The cost stays below 0.1% of its initial value after {steps.gd} steps of gradient "
        f"descent, {steps.momentum} with momentum, {steps.rmsprop} of RMSprop and {steps.adam} of "
        "Adam.",
    )
    lab.claim(
        "RMSprop and Adam move each weight about equally far, whatever the size of its gradient.",
        ratio.gd > 10 and np.allclose(ratio[["rmsprop", "adam"]], 1, atol=0.01),
        f"The first step of gradient descent is {ratio.gd:.0f} times as long in the steep "
        f"direction as in the other. The ratio is {ratio.rmsprop:.2f} for RMSprop and "
        f"{ratio.adam:.2f} for Adam.",
    )


if __name__ == "__main__":
    run(experiment, __doc__)
