"""Age: should a ReLU regressor use the absolute or the squared loss?

A model is trained with each loss on the true targets, and again with 5% of the targets multiplied
by ten, as if by a misplaced decimal point. The test targets are not changed.
"""

from dataclasses import replace

import _data
import numpy as np

import zoo
from zoo import Lab, plots, run_experiment

LOSSES = ["squared", "absolute"]


def experiment(lab: Lab) -> None:
    tasks = _data.ages(lab)
    figure, axes = plots.figure(1, len(tasks), (1 + 4.5 * len(tasks), 3.8), squeeze=False)
    for task, ax in zip(tasks, axes.flat, strict=True):
        compare_losses(lab, task, ax)
    lab.save(figure)


def with_outliers(data: zoo.Dataset) -> zoo.Dataset:
    is_outlier = np.random.default_rng(0).permutation(len(data)) < len(data) / 20
    return replace(data, y=np.where(is_outlier, 10 * data.y, data.y))


def compare_losses(lab: Lab, task: _data.Task, ax: plots.Axes) -> None:
    options = {"model": "age", "test": task.test, "epochs": lab.size(50, 100, 500)}
    targets = {"true": task.train, "with outliers": with_outliers(task.train)}
    runs = {
        (name, loss): zoo.train(data, loss=loss, **options)
        for name, data in targets.items()
        for loss in LOSSES
    }
    rows = [
        {"targets": name, "loss": loss, **trained.scores["test"]}
        for (name, loss), trained in runs.items()
    ]
    table = lab.table(f"Test scores: {task.name}", rows)
    mae, rmse = (table.pivot(columns="loss", values=score) for score in ("mae", "rmse"))

    # Without the inputs, the median minimises the absolute error, and the mean the squared error.
    trivial_mae = np.abs(task.test.y - np.median(task.train.y)).mean()
    trivial_rmse = runs["true", "squared"].baseline["test"]["rmse"]
    lab.claim(
        f"On {task.name}, one ReLU beats a constant prediction.",
        mae.absolute["true"] < trivial_mae and rmse.squared["true"] < trivial_rmse,
        f"The absolute loss gives an MAE of {mae.absolute['true']:.3g} against the median's "
        f"{trivial_mae:.3g}; the squared loss gives an RMSE of {rmse.squared['true']:.3g} against "
        f"the mean's {trivial_rmse:.3g}.",
    )
    increase = mae.loc["with outliers"] / mae.loc["true"] - 1
    lab.claim(
        f"On {task.name}, outliers hurt the squared loss more.",
        increase.squared > max(increase.absolute, 0),
        f"They change its MAE by {increase.squared:+z.0%}, and the absolute loss's by "
        f"{increase.absolute:+z.0%}.",
    )

    for offset, loss in zip([-0.2, 0.2], LOSSES, strict=True):
        ax.bar_label(
            ax.bar(np.arange(2) + offset, mae[loss], 0.4, label=f"{loss} loss"), fmt="%.3g"
        )
    ax.axhline(trivial_mae, color="black", linestyle="--", linewidth=1, label="always the median")
    ax.set_xticks(range(2), mae.index)
    ax.set(xlabel="training targets", ylabel="mean absolute test error")
    ax.set(title=plots.plain(task.name), ylim=(0, 1.35 * max(mae.max(axis=None), trivial_mae)))
    ax.legend(loc="upper left")


if __name__ == "__main__":
    run_experiment(experiment, __doc__, _data.OPTIONS)
