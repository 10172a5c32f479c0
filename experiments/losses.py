"""Why use cross-entropy rather than the squared loss with a sigmoid?

With one input, a neuron's cost is a surface over (w, b). Gradient descent starts at a point where
the neuron is confidently wrong.
"""

import jax
import jax.numpy as jnp
import numpy as np

import zoo
from zoo import Lab, nn, plots, run_experiment

START = np.array([-8.0, 6.0])
LEARNING_RATES = [0.1, 1.0, 30.0]


def explore(loss: str, X: np.ndarray, Y: np.ndarray, grid: np.ndarray, steps: int) -> tuple:
    """The cost and lowest Hessian eigenvalue on `grid`, and the path for each learning rate."""
    net = nn.logistic(inputs=1, loss=loss)

    def J(theta: jax.Array) -> jax.Array:
        return nn.cost({"W1": theta[:1, None], "b1": theta[1:, None]}, net, X, Y)

    def descend(lr: float) -> tuple[jax.Array, jax.Array]:
        def step(theta: jax.Array, _: None) -> tuple:
            cost, gradient = jax.value_and_grad(J)(theta)
            return theta - lr * gradient, (theta, cost)

        return jax.lax.scan(step, START, length=steps)[1]

    with jax.enable_x64(True):
        surface, hessians = jax.jit(jax.vmap(lambda at: (J(at), jax.hessian(J)(at))))(grid)
        paths, costs = jax.device_get(jax.jit(jax.vmap(descend))(jnp.array(LEARNING_RATES)))
    return np.asarray(surface), np.linalg.eigvalsh(hessians)[:, 0], paths, costs


def experiment(lab: Lab) -> None:
    lab.uses("breast-cancer, built in: whether a tumour is malignant, from its mean radius")
    tumours = zoo.read("breast-cancer")
    radius = tumours.x["mean radius"].to_numpy()
    X, Y = ((radius - radius.mean()) / radius.std())[None], 1.0 * (tumours.y == "malignant")
    ticks = np.linspace(-12, 12, lab.size(25, 81, 201))
    w, b = np.meshgrid(ticks + 2, ticks)
    grid, steps = np.column_stack([w.ravel(), b.ravel()]), lab.size(500, 1000, 10_000)

    figure, axes = plots.figure(2, 2, (9.5, 7), height_ratios=[3, 2])
    shapes, descents = [], []
    for loss, (above, below) in zip(["cross-entropy", "squared"], axes.T, strict=True):
        surface, curvature, paths, costs = explore(loss, X, Y, grid, steps)
        shapes.append({"loss": loss, "not convex": np.mean(curvature < -1e-9)})
        shades = above.contourf(w, b, surface.reshape(w.shape), 12, cmap="Greys", alpha=0.6)
        figure.colorbar(shades, label="cost")
        for lr, path, cost, line in zip(LEARNING_RATES, paths, costs, plots.LINES, strict=False):
            above.plot(*path.T, line, marker="o", markevery=[-1], lw=2, zorder=3 + 1 / lr)
            below.plot(range(1, steps + 1), cost, line, label=f"α = {lr:g}")
            near = np.flatnonzero(cost < 1.1 * surface.min())
            arrival = near[0] if near.size else np.inf
            descents.append(
                {"loss": loss, "learning rate": lr, "last cost": cost[-1], "steps": arrival}
            )
        above.plot(*START, "k*", markersize=12, zorder=20)
        above.plot(*grid[surface.argmin()], "k+", markersize=16, zorder=20)
        below.axhline(surface.min(), color="black", linewidth=1, label="lowest", zorder=0)
        above.set(xlabel="w", ylabel="b", title=f"{loss} (★ start, ● end, + lowest)")
        above.set(xlim=(w.min(), w.max()), ylim=(b.min(), b.max()))
        below.set(xlabel="step", ylabel="cost")
        plots.log_scale(below, "x", "y")
    figure.legend(*below.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    lab.save(figure)

    non_convex = lab.table("Share of the plane that curves downward", shapes)["not convex"]
    lab.claim(
        "Cross-entropy's surface is convex, and the squared loss's is not.",
        non_convex["cross-entropy"] == 0 < non_convex["squared"],
        f"The Hessian has a negative eigenvalue on {non_convex['cross-entropy']:.0%} of the plane "
        f"for cross-entropy, and on {non_convex['squared']:.0%} for the squared loss.",
    )
    table = lab.table("Steps to come within 10% of the lowest cost", descents)
    needed = table[table["learning rate"] == 1].steps
    lab.claim(
        "From a confident mistake, gradient descent is slower on the squared loss.",
        needed["squared"] > needed["cross-entropy"],
        "At α = 1, the number of steps to come within 10% of the lowest cost is "
        + " and ".join(
            f"{f'{n:.0f}' if n < steps else f'over {steps}'} ({loss})" for loss, n in needed.items()
        )
        + ".",
    )


if __name__ == "__main__":
    run_experiment(experiment, __doc__)
