"""Which matters most: the learning rate, the iterations, the depth, the width or the activation?

One sweep of gradient descent tries every combination. The learning rate is constant, so each point
on a trial's learning curve is the result that a shorter run would have given.
"""

import pandas as pd

import zoo
from zoo import Lab, plots, run_experiment

LABELS = {
    "rate": "learning rate",
    "iterations": "iterations",
    "depth": "depth",
    "width": "width",
    "activation": "activation",
}


def experiment(lab: Lab) -> None:
    lab.uses("digits, built in; 20% is held out for validation")
    depths = lab.size([1, 3], [1, 3], [1, 2, 4])
    widths = lab.size([16], [8, 32], [8, 32, 64])
    over = {
        "lr": zoo.log_range(0.01, 10, lab.size(7, 7, 13)),
        "hidden": [[width] * depth for depth in depths for width in widths],
        "activation": ["sigmoid", "tanh"] if lab.options.quick else ["sigmoid", "tanh", "relu"],
    }
    options = {"recipe": "textbook", "scale": True, "validation": 0.2, "batch_size": 64}
    sweep = zoo.sweep("digits", over, epochs=lab.size(16, 48, 96), **options)

    trials = pd.DataFrame(
        {
            "rate": trial["lr"],
            "iterations": int(step),
            "depth": len(trial["hidden"].split(",")),
            "width": int(trial["hidden"].split(",")[0]),
            "activation": trial["activation"],
            "cost": cost,
        }
        for trial in sweep.trials
        for step, cost in sweep.curve(trial["trial"])
    )
    lab.keep("Trials", trials)
    one_at_a_time(lab, trials, title=f"{len(sweep.trials)} trials on digits")

    tuned = trials.pivot_table("cost", ["depth", "width"], "activation", aggfunc="min")
    lab.table("Lowest validation cost, at the best rate and iterations", tuned.reset_index())
    wins = (tuned.tanh < tuned.sigmoid).sum()
    lab.claim(
        "tanh always does better than the sigmoid.",
        wins == len(tuned),
        f"With the learning rate tuned for each, tanh wins for {wins} of {len(tuned)} "
        "architectures.",
    )
    rates = trials.rate[trials.groupby(["depth", "width", "activation"]).cost.idxmin()]
    lab.claim(
        "No single learning rate suits every network, so it has to be tuned.",
        rates.nunique() > 1,
        f"Over {len(rates)} networks, the best learning rate ranges from {rates.min():.2g} to "
        f"{rates.max():.2g}.",
    )


def one_at_a_time(lab: Lab, trials: pd.DataFrame, title: str) -> None:
    figure, axes = plots.figure(1, 5, (12, 3.4), sharey=True, width_ratios=[3, 4, 2, 2, 3])
    rows = []
    for name, ax in zip(LABELS, axes, strict=True):
        costs = trials.groupby(name).cost
        best = costs.min()
        style = {"linestyle": "" if name == "activation" else "-", "markersize": 4}
        ax.plot(costs.median(), marker="^", label="median over the other hyperparameters", **style)
        ax.plot(best, marker="o", label="best over the other hyperparameters", **style)
        ax.set_xlabel(LABELS[name])
        if name in ("rate", "iterations"):
            plots.log_scale(ax, "x")
        else:
            ax.set_xticks(ax.convert_xunits(best.index))
            ax.margins(x=0.2)
        rows.append({"option": name, "best value": best.idxmin(), "ratio": best.max() / best.min()})
    plots.log_scale(axes[0], "y")
    axes[0].set_ylabel("validation cost")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.suptitle(title)
    lab.save(figure)

    ratio = lab.table("Cost of the worst value over the best's, with the others tuned", rows).ratio
    lab.claim(
        "In these ranges, the learning rate matters more than the depth, width or activation.",
        ratio.drop("iterations").idxmax() == "rate",
        "With the others tuned, the worst value tried multiplies the cost by "
        f"{', '.join(f'{times:.1f} ({LABELS[name]})' for name, times in ratio.items())}.",
    )


if __name__ == "__main__":
    run_experiment(experiment, __doc__)
