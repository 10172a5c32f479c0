"""How does batch norm change a deep network's gradients and its usable learning rates?

A network with ten hidden layers of 32 ReLUs is trained on the digits by gradient descent. The
gradients are measured at the first step, with the He initialisation halved and doubled.
"""

import jax
import numpy as np

import zoo
from zoo import Lab, nn, plots, run_experiment

HIDDEN = (32,) * 10
NAMES = {False: "plain", True: "batch norm"}


def experiment(lab: Lab) -> None:
    digits = zoo.read("digits")
    lab.uses(f"digits; {len(digits):,} examples, of which 20% are used for validation")
    figure, axes = plots.figure(1, 2, (10, 3.9))
    compare_gradients(lab, digits, axes[0])
    compare_learning_rates(lab, digits, axes[1])
    lab.save(figure)


def compare_gradients(lab: Lab, digits: zoo.Dataset, ax: plots.Axes) -> None:
    x = np.asarray(digits.x[:256], np.float32)
    X, Y = ((x - x.mean()) / x.std()).T, np.eye(10)[digits.y[:256]].T
    rows = []
    for colour, (batch_norm, name) in zip(plots.COLOURS, NAMES.items(), strict=False):
        net, sizes = nn.deep((64, *HIDDEN, 10), batch_norm=batch_norm), {}
        for line, (start, factor) in zip(
            plots.LINES, {"half": 0.5, "twice": 2}.items(), strict=False
        ):
            params = nn.init(net, 0)
            params |= {W: factor * params[W] for W in net.weights}
            _, d = jax.jit(nn.cost_and_gradients)(params, net, X, Y)
            norms = [float(np.linalg.norm(d[W])) for W in net.weights]
            ax.plot(net.layers, norms, line, marker=".", color=colour, label=f"{name}, {start}")
            sizes[start] = norms[0]
        rows.append({"network": name, **sizes, "ratio": sizes["twice"] / sizes["half"]})
    ax.set(xlabel="layer", ylabel="‖dW‖", yscale="log", title="Gradients at initialisation")
    ax.legend(ncols=2, fontsize=9, loc="upper center", bbox_to_anchor=(0.5, 0.33))
    plain, normalised = lab.table("‖dW1‖, by the size of the weights", rows).ratio
    lab.claim(
        "Batch norm keeps gradients from vanishing or exploding.",
        abs(np.log(normalised)) < abs(np.log(plain)) / 4,
        f"Scaling the weights by 4 multiplies dW1 by {plain:.0e} without batch norm, and by "
        f"{normalised:.2f} with it.",
    )


def compare_learning_rates(lab: Lab, digits: zoo.Dataset, ax: plots.Axes) -> None:
    over = {"batch_norm": list(NAMES), "lr": zoo.log_range(1e-3, 10, lab.size(9, 13, 25))}
    options = {"recipe": "textbook", "scale": True, "batch_size": 64, "validation": 0.2}
    swept = zoo.sweep(digits, over, hidden=HIDDEN, epochs=lab.size(15, 20, 100), **options)
    trials = swept.to_frame().fillna({"validation_accuracy": 0.1})  # chance level if it diverged
    lab.keep("Every trial", trials[["lr", "batch_norm", "validation_accuracy"]])
    rows = []
    for batch_norm, group in trials.groupby("batch_norm"):
        ax.plot(group.lr, group.validation_accuracy, marker=".", label=NAMES[batch_norm])
        usable = group.lr[group.validation_accuracy > 0.85]
        rows.append({"network": NAMES[batch_norm], "lowest": usable.min(), "highest": usable.max()})
    plots.log_scale(ax, "x")
    ax.set(xlabel="learning rate", ylabel="validation accuracy", title="Usable learning rates")
    ax.legend(loc="lower left", bbox_to_anchor=(0.22, 0.1))
    table = lab.table("The rates that reach 85%", rows)
    plain, normalised = table.loc["plain"], table.loc["batch norm"]
    lab.claim(
        "Batch norm allows higher learning rates.",
        normalised.highest > 2 * plain.highest,
        f"Learning rates from {plain.lowest:.2g} to {plain.highest:.2g} reach 85% accuracy without "
        f"it, and from {normalised.lowest:.2g} to {normalised.highest:.2g} with it.",
    )


if __name__ == "__main__":
    run_experiment(experiment, __doc__)
