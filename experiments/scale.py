"""Does a large network gain more from more data than a small one does?

Each seed draws its own training examples and initial weights. Every run takes the same number of
steps, and is scored on the same test set.
"""

import _data
import numpy as np
import pandas as pd

import zoo
from zoo import Lab, plots, run_experiment

NETS = {"small": [8], "large": [128, 64]}
RECIPE = {"optimizer": "adam", "lr": 0.003, "l2": 1e-4, "batch_size": 32, "validation": 0}


def experiment(lab: Lab) -> None:
    task = _data.handwriting(lab)
    m, seeds, steps = len(task.train), lab.size(2, 3, 10), lab.size(400, 1500, 10_000)
    amounts = np.geomspace(min(50, m / 2), m, lab.size(2, 4, 8)).round().astype(int)

    trials = []
    for amount in amounts:
        for seed in range(seeds):
            rows = task.train
            if amount < m:
                _, rows = zoo.split(task.train, amount / m, stratify=True, seed=seed)
            for net, hidden in NETS.items():
                trained = zoo.train(
                    rows, features="pixels", hidden=hidden, steps=steps, seed=seed, **RECIPE
                )
                error = 1 - trained.model.evaluate(task.test)["accuracy"]
                trials.append({"examples": amount, "net": net, "seed": seed, "error": error})
    lab.keep("Trials", trials)
    errors = pd.DataFrame(trials).groupby(["examples", "net"]).error
    mean, spread = errors.mean().unstack(), errors.std().unstack()
    lab.table("Test error", mean.join(spread.add_suffix(" ±")).reset_index())

    few, many = mean.iloc[0], mean.iloc[-1]
    lab.claim(
        "More data lowers the test error.",
        (many < few - spread.iloc[0]).all(),
        f"From {few.name} examples to {m:,}, it goes from {few.small:.1%} to {many.small:.1%} for "
        f"the small network, and from {few.large:.1%} to {many.large:.1%} for the large one.",
    )
    lab.claim(
        "The large network gains more from the extra data.",
        many.large / few.large < many.small / few.small,
        f"Its error falls to {many.large / few.large:.0%} of what it was, and the small "
        f"network's to {many.small / few.small:.0%}.",
    )

    figure, ax = plots.figure()
    for net, line in zip(NETS, ["o-", "^--"], strict=True):
        label = f"{net}: {' and '.join(map(str, NETS[net]))} hidden units"
        ax.plot(100 * mean[net], line, label=label)
        low, high = errors.min().unstack()[net], errors.max().unstack()[net]
        ax.fill_between(amounts, 100 * low, 100 * high, alpha=0.2)
    ax.set(xlabel="training examples", ylabel=f"test error, % (mean and range of {seeds} seeds)")
    ax.set_title(plots.plain(task.name))
    plots.log_scale(ax, "x", "y")
    ax.legend()
    lab.save(figure)


if __name__ == "__main__":
    run_experiment(experiment, __doc__, _data.OPTIONS)
