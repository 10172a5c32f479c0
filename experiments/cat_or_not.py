"""Cat or not: how accurate are one, two and four layers?

The course's three models are trained by gradient descent. A second figure shows the mistakes.
"""

import _data
import numpy as np

import zoo
from zoo import Lab, plots, run_experiment

TEXTBOOK = {"recipe": "textbook", "dtype": "float64", "seed": 1}
MODELS = {
    "logistic": {"model": "logistic", "lr": 0.005, "steps": 2000},
    "two layers": {"hidden": [7], "init": "small", "lr": 0.0075, "steps": 2500},
    "four layers": {"hidden": [20, 7, 5], "init": "xavier", "lr": 0.0075, "steps": 2500},
}
# The cost at every 500th step, as the notebooks of deeplearning.ai's course print it.
PUBLISHED = {
    "logistic": [0.693147, 0.303273, 0.214820, 0.166521],
    "two layers": [0.693050, 0.515830, 0.339428, 0.174483, 0.074391],
    "four layers": [0.771749, 0.540138, 0.315187, 0.161189, 0.113821],
}
LEARNING_RATES = [0.0001, 0.001, 0.01, 0.1]


def experiment(lab: Lab) -> None:
    task = _data.cat_or_not(lab)
    figure, (by_depth, by_learning_rate, weights) = plots.figure(
        1, 3, (11, 3.7), width_ratios=[3, 3, 2]
    )

    shorter = {"steps": 501} if lab.options.quick else {}
    recipes = {name: TEXTBOOK | options | shorter for name, options in MODELS.items()}
    runs = {name: zoo.train(task.train, test=task.test, **recipes[name]) for name in recipes}
    compare_depths(lab, runs, task.test, by_depth)
    if task.train.x.shape == (209, 64, 64, 3):
        compare_with_published(lab, runs, by_depth)
    by_depth.legend()
    compare_learning_rates(lab, task.train, recipes["logistic"], by_learning_rate)

    w = runs["logistic"].model.params["W1"]
    plots.pictures(weights, w.reshape(1, *task.train.x.shape[1:]), signed=True)
    weights.set_title("Logistic weights\n(lighter: positive)")
    figure.suptitle(plots.plain(task.name))
    lab.save(figure)
    show_mistakes(lab, runs["four layers"].model, task.test)


def compare_depths(lab: Lab, runs: dict[str, zoo.Run], test: zoo.Dataset, ax: plots.Axes) -> None:
    rows = []
    for name, trained in runs.items():
        ax.plot(trained.history["cost"], label=name, linewidth=1)
        accuracy = {part: scores["accuracy"] for part, scores in trained.scores.items()}
        rows.append({"model": name, "parameters": trained.model.net.parameter_count, **accuracy})
    ax.set(xlabel="step", ylabel="training cost", title="Depth")
    scores = lab.table("Accuracy", rows)["test"]

    shallow, deep = (runs[name].model for name in ("logistic", "four layers"))
    truth = deep.target.values(test)
    change = np.subtract(deep.predict(test) == truth, shallow.predict(test) == truth, dtype=int)
    gained, lost = np.sum(change > 0), np.sum(change < 0)
    lab.claim(
        "Four layers classify better than one, by more than chance.",
        gained - lost > 2 * np.sqrt(gained + lost),  # a sign test, at two standard errors
        f"Test accuracy is {', '.join(f'{a:.0%} ({name})' for name, a in scores.items())}. Of "
        f"{len(test)} images, four layers fix {gained} errors and add {lost}. The majority "
        f"class makes up {np.unique(truth, return_counts=True)[1].max() / len(test):.0%}.",
    )


def compare_with_published(lab: Lab, runs: dict[str, zoo.Run], ax: plots.Axes) -> None:
    rows = [
        {"model": name, "step": step, "published": cost, "ours": runs[name].history["cost"][step]}
        for name, costs in PUBLISHED.items()
        for step, cost in zip(runs[name].history["step"][::500], costs, strict=False)
    ]
    costs = lab.table("Cost", rows)
    ax.plot(costs["step"], costs["published"], "ko", fillstyle="none", label="published")
    gap = (costs["ours"] - costs["published"]).abs().max()
    lab.claim(
        "The published curves are reproduced.", gap < 1e-6, f"The largest difference is {gap:.0e}."
    )


def compare_learning_rates(lab: Lab, data: zoo.Dataset, recipe: dict, ax: plots.Axes) -> None:
    rows = []
    for lr, line in zip(LEARNING_RATES, plots.LINES[::-1], strict=True):
        cost = zoo.train(data, **recipe | {"lr": lr}).history["cost"]
        ax.plot(cost, line, label=f"α = {lr}", zorder=-lr)
        rows.append(
            {"learning rate": lr, "last cost": cost[-1], "rises": np.sum(np.diff(cost) > 0)}
        )
    ax.set(xlabel="step", ylabel="training cost", title="Learning rate (logistic)")
    plots.log_scale(ax, "y")
    ax.legend(loc="upper right")
    rates = lab.table("Learning rates", rows)

    last, rises = rates["last cost"], rates["rises"]
    smallest, *_, largest = LEARNING_RATES
    lab.claim(
        "A small learning rate is slow, and a large one overshoots.",
        last.idxmax() == smallest and rises[smallest] == 0 < rises[largest],
        f"At α = {smallest} the cost rises on {rises[smallest]} steps and ends at "
        f"{last[smallest]:.2g}; at α = {largest} it rises on {rises[largest]} and ends at "
        f"{last[largest]:.2g}.",
    )


def show_mistakes(lab: Lab, model: zoo.Predictor, test: zoo.Dataset) -> None:
    predicted = model.predict(test)
    figure, axes = plots.figure(2, 1, (8, 4.4))
    for ax, label in zip(axes, model.target.classes, strict=True):
        wrong = test.x[(predicted == label) & (model.target.values(test) != label)]
        plots.pictures(ax, wrong[:16])
        ax.set_title(f"Four layers wrongly predict “{plots.plain(label)}”: {len(wrong)} images")
    lab.save(figure, "_mistakes")


if __name__ == "__main__":
    run_experiment(experiment, __doc__, _data.OPTIONS)
