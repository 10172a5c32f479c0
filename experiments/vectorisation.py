"""How much faster is vectorised code than explicit loops?

A dot product and the gradient of logistic regression are each computed in float64 with Python
loops, NumPy and `jax.jit`. Each time is the best of several calls, so it excludes compilation.
"""

import math
import timeit
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import zoo
from zoo import Lab, nn, plots, run_experiment

Array = np.ndarray


def dot_by_loop(a: Array, b: Array) -> float:
    c = 0.0
    for i in range(len(a)):
        c += a[i] * b[i]
    return c


def gradient_by_loops(w: Array, b: Array, X: Array, Y: Array) -> Array:
    n, m = X.shape
    dw, db = np.zeros(n), 0.0
    for i in range(m):
        z = b[0, 0]
        for j in range(n):
            z += w[0, j] * X[j, i]
        dz = 1 / (1 + math.exp(-z)) - Y[0, i]
        for j in range(n):
            dw[j] += X[j, i] * dz
        db += dz
    return np.append(dw, db) / m


def gradient_by_numpy(w: Array, b: Array, X: Array, Y: Array) -> Array:
    dZ = 1 / (1 + np.exp(-(w @ X + b))) - Y
    return np.append(dZ @ X.T, dZ.sum()) / X.shape[1]


def gradient_by_zoo(w: Array, b: Array, X: Array, Y: Array) -> jax.Array:
    _, gradients = nn.cost_and_gradients({"W1": w, "b1": b}, nn.logistic(len(X)), X, Y)
    return jnp.append(gradients["W1"], gradients["b1"])


def compare_speeds(
    lab: Lab, job: str, ways: dict[str, Callable], arguments: tuple, ax: plots.Axes
) -> None:
    def measure(way: str) -> dict:
        given = jax.device_put(arguments) if way == "jit" else arguments
        result, calls = np.asarray(ways[way](*given)), 3 if way == "loops" else 100
        seconds = timeit.repeat(lambda: np.asarray(ways[way](*given)), number=1, repeat=calls)
        gap = np.linalg.norm(result - expected) / np.linalg.norm(expected)
        return {"way": way, "ms": 1e3 * min(seconds), "gap from NumPy": gap}

    expected = ways["NumPy"](*arguments)
    table = lab.table(job, [measure(way) for way in ways])
    gap, faster = table["gap from NumPy"].max(), table.ms.loops / table.ms
    lab.claim(f"{job}: all three ways agree.", gap < 1e-10, f"The relative error is {gap:.0e}.")
    lab.claim(
        f"{job}: vectorising is at least a hundred times faster.",
        faster.NumPy >= 100,
        f"NumPy is {faster.NumPy:,.0f} times faster than the loops, and jit "
        f"{faster.jit:,.0f} times.",
    )
    ax.bar_label(ax.bar(table.index, table.ms), fmt="%.3g")
    ax.set(ylabel="milliseconds (log scale)", title=job)
    plots.log_scale(ax, "y")
    ax.set_ylim(table.ms.min() / 5, table.ms.max() * 3)


def experiment(lab: Lab) -> None:
    length, random = lab.size(10**4, 10**6, 10**7), np.random.default_rng(0)
    lab.uses(f"{length:,} random numbers for the dot product; digits, built in, for the gradient")
    digits = zoo.read("digits")
    X, Y = np.ascontiguousarray(digits.x.T) / 16, 1.0 * (digits.y[None] == 8)
    w, b = random.normal(0, 0.1, (1, len(X))), np.zeros((1, 1))

    figure, (left, right) = plots.figure(1, 2, (8, 3.5))
    with jax.enable_x64(True):
        ways = {"loops": dot_by_loop, "NumPy": np.dot, "jit": jax.jit(jnp.dot)}
        compare_speeds(lab, "Dot product", ways, tuple(random.random((2, length))), left)
        ways = {
            "loops": gradient_by_loops,
            "NumPy": gradient_by_numpy,
            "jit": jax.jit(gradient_by_zoo),
        }
        compare_speeds(lab, "Logistic gradient", ways, (w, b, X, Y), right)
    lab.save(figure)


if __name__ == "__main__":
    run_experiment(experiment, __doc__)
