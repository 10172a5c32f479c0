"""Cat, lion, lizard: three sigmoids or one softmax, and what if one animal is rare?

None of these models has a hidden layer. To make a class rare, only 5% of its training images are
kept.
"""

from collections.abc import Callable
from functools import partial

import _data
import numpy as np

import zoo
from zoo import Lab, plots, run_experiment

Train = Callable[..., zoo.Run]


def experiment(lab: Lab) -> None:
    task = _data.animals(lab)
    train = partial(
        zoo.train,
        recipe="textbook",
        scale=True,
        lr=4 / task.train.x[0].size,  # a step moves every pixel's weight at once
        l2=0.1,
        steps=lab.size(200, 300, 2000),
        dtype="float64",
    )
    figure, axes = plots.figure(1, 3, (11, 3.7))
    runs = {m: train(task.train, test=task.test, model=m) for m in ("one-vs-all", "softmax")}
    compare_sums(lab, runs, task, axes[0])
    compare_with_separate(lab, train, runs["one-vs-all"].model, task, axes[1])
    make_one_rare(lab, train, runs["one-vs-all"].model.target.classes, task, axes[2])
    figure.suptitle(plots.plain(task.name))
    lab.save(figure)


def compare_sums(lab: Lab, runs: dict[str, zoo.Run], task: _data.Task, ax: plots.Axes) -> None:
    rows = []
    for name, trained in runs.items():
        sums = np.sort(trained.model.probabilities(task.test).sum(axis=1))
        ax.plot(sums, label=name)
        accuracy = trained.scores["test"]["accuracy"]
        rows.append({"model": name, "accuracy": accuracy, "least": sums[0], "most": sums[-1]})
    ax.set(xlabel="test images, sorted", ylabel="sum of the outputs", title="Do they sum to 1?")
    ax.legend()
    table = lab.table("Test accuracy, and the sum of the outputs", rows)

    sigmoids, softmax = table.loc["one-vs-all"], table.loc["softmax"]
    is_one = np.isclose(table[["least", "most"]], 1).all(axis=1)
    lab.claim(
        "A softmax gives a distribution over the classes, and independent sigmoids do not.",
        list(is_one) == [False, True],
        f"The sigmoids sum to {sigmoids.least:.2f}–{sigmoids.most:.2f} and the softmax to "
        f"{softmax.least:.2f}–{softmax.most:.2f}. Their test accuracies are "
        f"{sigmoids.accuracy:.1%} and {softmax.accuracy:.1%}.",
    )


def compare_with_separate(
    lab: Lab, train: Train, together: zoo.Predictor, task: _data.Task, ax: plots.Axes
) -> None:
    rows = []
    for k, label in enumerate(together.target.classes):
        is_label = together.target.values(task.train) == label
        alone = train((task.train.x, is_label), model="logistic").model.params
        theta = np.append(together.params["W1"][k], together.params["b1"][k])
        theta_alone = np.append(alone["W1"], alone["b1"])
        ax.plot(theta_alone[:-1], theta[:-1], plots.MARKERS[k % 8], ms=3, label=plots.plain(label))
        rows.append({"class": label, "largest gap": np.abs(theta - theta_alone).max()})
    ax.set(xlabel="weight, trained alone", ylabel="weight, trained together", title="Same neurons?")
    ax.locator_params(nbins=4)
    ax.legend()
    gap = lab.table("One-vs-all against logistic regressions", rows)["largest gap"].max()
    lab.claim(
        "One-vs-all neurons are separate logistic regressions.",
        gap < 1e-10,
        f"Trained together or alone, no parameter differs by more than {gap:.0e}.",
    )


def make_one_rare(lab: Lab, train: Train, classes: tuple, task: _data.Task, ax: plots.Axes) -> None:
    rare = classes[-1]
    is_rare = task.train.y == rare
    skewed = task.train.take(~is_rare | (is_rare.cumsum() % 20 == 1))
    recall = {"class": classes}
    for offset, name, weights in [(-0.2, "unweighted", None), (0.2, "weighted", "balanced")]:
        predicted = train(skewed, model="one-vs-all", class_weight=weights).model.predict(task.test)
        recall[name] = [np.mean(predicted[task.test.y == label] == label) for label in classes]
        ax.bar(np.arange(len(classes)) + offset, recall[name], 0.4, label=name)
    ax.set_xticks(range(len(classes)), map(plots.plain, classes))
    title = f"Only {np.sum(skewed.y == rare)} examples of “{plots.plain(rare)}”"
    ax.set(xlabel="class", ylabel="test recall", ylim=(0, 1.2), title=title)
    ax.legend(ncols=2, loc="upper center")
    table = lab.table("Recall with a rare class", recall)

    before, after = table.loc[rare]
    lab.claim(
        "A rare class is neglected, and class weights help it.",
        table["unweighted"].idxmin() == rare and after > before,
        f"The recall of “{rare}” is {before:.0%} without class weights and {after:.0%} with them. "
        f"The mean recall over the classes goes from {table['unweighted'].mean():.0%} to "
        f"{table['weighted'].mean():.0%}.",
    )


if __name__ == "__main__":
    run_experiment(experiment, __doc__, _data.OPTIONS)
