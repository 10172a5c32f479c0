"""Why start from random weights, and how large should they be?

Four tanh units are initialised with zeros, with equal weights and with random weights. Then a deep
tanh network is initialised with weights that are small, large, or scaled by fan-in (Xavier).
"""

import jax
import numpy as np

import zoo
from zoo import Lab, nn, plots, run_experiment


def experiment(lab: Lab) -> None:
    lab.uses("the flower for symmetry, and digits for scale, both built in")
    figure, axes = plots.figure(1, 3, (11.5, 3.7))
    break_symmetry(lab, axes[0])
    vary_the_scale(lab, axes[1], axes[2])
    lab.save(figure)


def break_symmetry(lab: Lab, ax: plots.Axes) -> None:
    net = nn.two_layer(inputs=2, hidden=4, activation="tanh")
    equal = {name: np.full(shape, 0.5) for name, shape in net.shapes.items()}
    options = {"recipe": "textbook", "hidden": 4, "activation": "tanh", "dtype": "float64"}
    starts = {"zeros": "zeros", "all 0.5": equal, "random": "small"}
    rows = []
    for (name, start), line in zip(starts.items(), plots.LINES, strict=False):
        trained = zoo.train("flower", init=start, lr=1.2, steps=1000, **options)
        units = np.hstack([trained.model.params["W1"], trained.model.params["b1"]])
        distinct = len(np.unique(units.round(6), axis=0))
        rows.append({"start": name, "distinct units": distinct, **trained.scores["train"]})
        ax.plot(trained.history["cost"], line, label=f"{name}: {distinct} distinct")
    ax.set(xlabel="step", ylabel="training cost", title="Four units on the flower")
    ax.legend()

    table = lab.table("Symmetry", rows)
    distinct, accuracy = table["distinct units"], table["accuracy"]
    lab.claim(
        "Units that start identical stay identical.",
        list(distinct) == [1, 1, 4],
        "After training, the number of distinct units and the accuracy are "
        + "; ".join(f"{distinct[s]} and {accuracy[s]:.0%} from {s}" for s in starts)
        + ".",
    )


def vary_the_scale(lab: Lab, signals: plots.Axes, curves: plots.Axes) -> None:
    digits, test = zoo.split(zoo.read("digits"), 0.2, stratify=True)
    hidden = [64] * lab.size(5, 7, 15)
    net = nn.deep([64, *hidden, 10], "tanh")
    options = {"recipe": "textbook", "hidden": hidden, "activation": "tanh", "scale": True}
    options |= {"lr": 0.1, "steps": lab.size(100, 500, 2000)}
    scales = {"small (0.01)": 0.01, "large (1)": 1.0, "Xavier": "xavier"}
    rows = []
    for (name, scale), line in zip(scales.items(), plots.LINES, strict=False):
        start = nn.init(net, seed=0, scheme=scale)
        trained = zoo.train(digits, test=test, init=start, **options)
        Z, A = jax.device_get(jax.jit(nn.forward)(start, net, trained.model.encode(digits).T))
        signals.semilogy(net.layers, [Z[l].std() for l in net.layers], line, marker="o", label=name)
        curves.semilogy(trained.history["cost"], line, label=name)
        rows.append(
            {
                "start": name,
                "signal": float(Z[net.L].std()),
                "saturated": np.mean([np.abs(A[l]) > 0.99 for l in net.layers[:-1]]),
                "accuracy": trained.scores["test"]["accuracy"],
            }
        )
    signals.set(xlabel="layer", ylabel="standard deviation of Z", title="Before training")
    curves.set(xlabel="step", ylabel="training cost", title=f"{net.L} layers on digits")
    signals.legend()
    curves.legend()

    small, large, xavier = lab.table("Scale", rows).itertuples()
    lab.claim(
        "Large weights saturate tanh, and the network learns poorly.",
        large.saturated > 0.5 and large.accuracy < xavier.accuracy,
        f"At the start {large.saturated:.0%} of the activations are beyond ±0.99. Test accuracy "
        f"ends at {large.accuracy:.0%}, against {xavier.accuracy:.0%} with Xavier initialisation.",
    )
    lab.claim(
        "A standard deviation of 0.01 also works for a deep network.",
        small.accuracy > xavier.accuracy - 0.05,
        f"After {net.L} layers the standard deviation of Z is {small.signal:.0e}, against Xavier's "
        f"{xavier.signal:.1g}, and test accuracy ends at {small.accuracy:.0%}.",
    )


if __name__ == "__main__":
    run_experiment(experiment, __doc__)
