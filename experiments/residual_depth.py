"""Do residual connections let a deep network train?

Each block is layer norm, ReLU and a dense layer. The plain and the residual network of each depth
start from the same weights, and each uses the best of three learning rates for Adam.
"""

import numpy as np

import zoo
from zoo import Lab, layers, plots, run_experiment

WIDTH, WINDOW = 32, 25
KINDS = ("plain", "residual")


def model(h: dict) -> layers.Layer:
    block = layers.chain(
        layers.layer_norm(WIDTH), layers.activation("relu"), layers.dense(WIDTH, WIDTH)
    )
    blocks = [layers.residual(block) if h["kind"] == "residual" else block] * h["depth"]
    head = layers.layer_norm(WIDTH), layers.dense(WIDTH, 10)
    return layers.chain(layers.dense(64, WIDTH), *blocks, *head)


def experiment(lab: Lab) -> None:
    digits = zoo.read("digits")
    lab.uses("digits, built in; 20% is held out for validation")
    data = (digits.x / 8 - 1).astype(np.float32), digits.y.astype(int)
    depths = lab.size([2, 14], [2, 8, 24], [2, 8, 24, 64])
    over = {"kind": KINDS, "depth": depths, "lr": [0.0003, 0.001, 0.003]}
    options = {"steps": lab.size(150, 500, 3000), "batch_size": 32, "validation": 0.2}
    sweep = zoo.sweep_task(zoo.as_task(model), data, over, **options)
    trials = sweep.to_frame()
    best = trials.loc[trials.groupby(["kind", "depth"]).train_cost.idxmin()]

    figure, axes = plots.figure(1, 2, (10, 3.9), sharey=True)
    for kind, ax in zip(KINDS, axes, strict=True):
        for trial, line in zip(best[best.kind == kind].itertuples(), plots.LINES, strict=False):
            label = f"{trial.depth} blocks: {trial.validation_accuracy:.0%}"
            costs = sweep.history(trial.Index)["cost"].reshape(-1, WINDOW).mean(axis=1)
            ax.plot(WINDOW * np.arange(1, len(costs) + 1), costs, line, label=label)
        plots.log_scale(ax, "y")
        ax.set(xlabel="step", title=kind.capitalize())
        ax.legend(title="Validation accuracy")
    axes[0].set_ylabel(f"training cost, averaged over {WINDOW} steps")
    lab.save(figure)

    columns = ["kind", "depth", "lr", "train_cost", "validation_accuracy"]
    table = lab.table("The best learning rate of each network", best[columns])
    shallow, *_, deep = table.loc["plain"].itertuples()
    *_, residual = table.loc["residual"].itertuples()
    lab.claim(
        "Without residual connections, a deeper network fits even its training data worse.",
        deep.train_cost > 2 * shallow.train_cost,
        f"The training cost is {shallow.train_cost:.2g} with {shallow.depth} blocks, and "
        f"{deep.train_cost:.2g} with {deep.depth}.",
    )
    lab.claim(
        "With them, the deep network trains.",
        residual.train_cost < deep.train_cost / 2 and residual.validation_accuracy > 0.9,
        f"With {deep.depth} blocks the training cost is {residual.train_cost:.2g}, and validation "
        f"accuracy is {residual.validation_accuracy:.0%} against {deep.validation_accuracy:.0%}.",
    )


if __name__ == "__main__":
    run_experiment(experiment, __doc__)
