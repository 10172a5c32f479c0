"""The flower: how many hidden units does it take to separate the petals?

Logistic regression is compared with one tanh layer of increasing width, using the course's
hyperparameters.
"""

import zoo
from zoo import Lab, plots, run_experiment

RECIPE = {"recipe": "textbook", "init": "small", "lr": 1.2, "seed": 2, "dtype": "float64"}


def experiment(lab: Lab) -> None:
    lab.uses("the course's flower, built in: 400 generated points, all used for training")
    flower = zoo.read("flower")
    widths = lab.size(
        [0, 4], [0, 1, 2, 3, 4, 5, 20, 50], [0, 1, 2, 3, 4, 5, 10, 20, 50, 100, 200, 500]
    )
    columns = min(len(widths), 4)
    shape = (len(widths) // columns, columns)
    figure, axes = plots.figure(*shape, (2.6 * columns, 2.7 * shape[0]), sharex=True, sharey=True)

    rows = []
    for width, ax in zip(widths, axes.flat, strict=True):
        network = {"hidden": width, "activation": "tanh"} if width else {"model": "logistic"}
        trained = zoo.train(flower, steps=5000, **RECIPE, **network)
        rows.append({"hidden units": width, **trained.scores["train"]})
        plots.decision_boundary(ax, trained.model, flower)
        name = f"{width} hidden" if width else "logistic"
        ax.set_title(f"{name}: {trained.scores['train']['accuracy']:.1%}")
        ax.label_outer()
    lab.save(figure)

    accuracy = lab.table("Training scores", rows)["accuracy"]
    enough = (accuracy > accuracy.max() - 0.03).idxmax()
    lab.claim(
        "Logistic regression cannot separate the petals, and a hidden layer can.",
        accuracy[0] < 0.6 and accuracy.max() > 0.85,
        f"Logistic regression has an accuracy of {accuracy[0]:.1%}. With {enough} hidden "
        f"units it is {accuracy[enough]:.1%}, and the best width reaches {accuracy.max():.1%}.",
    )


if __name__ == "__main__":
    run_experiment(experiment, __doc__)
