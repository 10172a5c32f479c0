"""Do hand-derived gradients agree with autodiff, and with finite differences?

Gradients are compared for tanh networks on the built-in wine data. Training is compared on the
course's four-layer cat model, which is also trained with ReLU's derivative at exactly 0 set to 1.
"""

import timeit

import _data
import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from numpy.typing import ArrayLike

import zoo
from zoo import Lab, nn, plots, run_experiment

FOUR_LAYERS = {"recipe": "textbook", "hidden": [20, 7, 5], "init": "xavier", "lr": 0.0075}

manual_gradients = jax.jit(lambda *arguments: nn.cost_and_gradients(*arguments)[1])
autodiff_gradients = jax.jit(jax.grad(nn.cost))


def experiment(lab: Lab) -> None:
    lab.uses("wine, built in, for the gradients")
    wine = zoo.read("wine")
    x = wine.x.to_numpy()
    X, Y = ((x - x.mean(axis=0)) / x.std(axis=0)).T, 1.0 * (np.unique(wine.y)[:, None] == wine.y)

    figure, axes = plots.figure(2, 2, (10, 7))
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        compare_gradients(lab, X, Y, axes[0, 0])
        compare_with_differences(lab, X, Y, axes[0, 1])
    compare_trainings(lab, _data.cat_or_not(lab), *axes[1])
    lab.save(figure)


def tanh_network(depth: int) -> nn.Architecture:
    return nn.deep([13, *[16] * (depth - 1), 3], "tanh")


def relative_error(estimate: ArrayLike, exact: ArrayLike) -> float:
    return float(np.linalg.norm(np.subtract(estimate, exact)) / np.linalg.norm(exact))


def compare_gradients(lab: Lab, X: np.ndarray, Y: np.ndarray, ax: plots.Axes) -> None:
    rows = []
    for k, depth in enumerate(lab.size([2], [2, 4, 8], [2, 4, 8, 16, 32])):
        net, row = tanh_network(depth), {"layers": depth}
        for dtype, line in [("float32", "^--"), ("float64", "o-")]:
            arguments = (nn.init(net, seed=0, dtype=dtype), net, X.astype(dtype), Y.astype(dtype))
            ours, theirs = manual_gradients(*arguments), autodiff_gradients(*arguments)
            errors = {name: relative_error(ours[name], theirs[name]) for name in ours}
            dW = [errors[f"W{l}"] for l in net.layers]
            ax.plot(net.layers, dW, line, c=plots.COLOURS[k], label=f"L = {depth}, {dtype}")
            row[dtype] = max(errors.values())
        rows.append(row)
    ax.set(xlabel="layer", ylabel="relative error of dW", yscale="log", title="Against jax.grad")
    ax.locator_params(axis="x", integer=True)
    ax.legend(ncols=2, loc="center")

    worst = lab.table("Largest relative error against jax.grad", rows).max()
    lab.claim(
        "Manual and autodiff gradients differ only by rounding.",
        worst.float64 < 1e-12 and worst.float32 < 1e-4,
        f"The largest error is {worst.float64:.0e} in float64 and {worst.float32:.0e} in float32.",
    )


def compare_with_differences(lab: Lab, X: np.ndarray, Y: np.ndarray, ax: plots.Axes) -> None:
    net = tanh_network(2)
    arguments = (nn.init(net, seed=0), net, X, Y)
    theta, unravel = ravel_pytree(arguments[0])
    exact, _ = ravel_pytree(manual_gradients(*arguments))

    @jax.jit
    def differences(below: float, above: float) -> jax.Array:
        J = jax.vmap(lambda offset: nn.cost(unravel(theta + offset), net, X, Y))
        each = np.eye(theta.size)
        return (J(above * each) - J(below * each)) / (above - below)

    rows = [
        {
            "step": h,
            "forward": relative_error(differences(0.0, h), exact),
            "central": relative_error(differences(-h, h), exact),
        }
        for h in 10.0 ** np.arange(-13, 0)
    ]
    error = lab.table("Relative error of finite differences", rows)
    ax.loglog(error.forward, "^--", label="(J(θ+h) − J(θ)) / h")
    ax.loglog(error.central, "o-", label="(J(θ+h) − J(θ−h)) / 2h")
    ax.set(xlabel="step h", ylabel="relative error", title="Finite differences")
    ax.legend()
    best, least = error.idxmin(), error.min()
    lab.claim(
        "Finite differences have an optimal step size, between rounding and truncation error.",
        best.isin(error.index[1:-1]).all(),
        f"Central differences reach {least.central:.0e} at h = {best.central:.0e}, and forward "
        f"ones {least.forward:.0e} at h = {best.forward:.0e}.",
    )

    ways = {
        "manual": lambda: jax.block_until_ready(manual_gradients(*arguments)),
        "autodiff": lambda: jax.block_until_ready(autodiff_gradients(*arguments)),
        "differences": lambda: jax.block_until_ready(differences(-1e-5, 1e-5)),
    }
    times = [{"way": k, "ms": 1e3 * min(timeit.repeat(ways[k], number=1, repeat=30))} for k in ways]
    ms = lab.table("Time for one gradient", times).ms
    lab.claim(
        "Backprop is far cheaper than finite differences.",
        ms.differences > 10 * max(ms.manual, ms.autodiff),
        f"For {theta.size} parameters, a manual gradient takes {ms.manual:.2f} ms, autodiff "
        f"{ms.autodiff:.2f} ms and finite differences {ms.differences:.1f} ms.",
    )


def compare_trainings(lab: Lab, task: _data.Task, curves: plots.Axes, gaps: plots.Axes) -> None:
    options = FOUR_LAYERS | {"dtype": "float64", "seed": 1, "steps": lab.size(300, 2500, 2500)}
    ways = {
        "autodiff": {"gradients": "autodiff"},
        "by hand": {"gradients": "manual"},
        "by hand, slope 1 at 0": {"gradients": "manual", "slope_at_zero": 1},
    }
    costs = {name: zoo.train(task.train, **options, **ways[name]).history["cost"] for name in ways}
    rows = []
    for name, width, colour in zip(ways, [4, 1, 1], [5, 6, 1], strict=True):
        gap = np.abs(costs[name] - costs["autodiff"])
        curves.plot(costs[name], linewidth=width, c=plots.COLOURS[colour], label=name)
        if name != "autodiff":
            gaps.plot(np.where(gap, gap, np.nan), ".", ms=2, c=plots.COLOURS[colour], label=name)
        rows.append({"gradients": name, "last cost": costs[name][-1], "largest gap": gap.max()})
    curves.set(xlabel="step", ylabel="training cost", title=plots.plain(task.name))
    gaps.set(xlabel="step", ylabel="difference in cost (zeros omitted)", yscale="log")
    gaps.set_title("Difference from training with autodiff")
    curves.legend()
    gaps.legend(markerscale=4)

    _, manual, slope_1 = lab.table("Trainings", rows)["largest gap"]
    lab.claim(
        "Training with either gradient gives the same curve.",
        manual < 1e-8,
        f"Over {options['steps']:,} steps the costs differ by at most {manual:.0e}.",
    )
    # After a layer whose units are all inactive, Z is the bias, and biases start at exactly 0.
    lab.claim(
        "ReLU's slope at exactly 0 makes no difference to this training run.",
        slope_1 < 1e-8,
        f"Using 1 instead of 0 changes the cost by up to {slope_1:.1g}.",
    )


if __name__ == "__main__":
    run_experiment(experiment, __doc__, _data.OPTIONS)
