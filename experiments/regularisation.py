"""What do dropout and L2 do to overfitting?

A 2-128-128-1 network learns two noisy half-moons from 100 points, and is scored on 4,000 others.
"""

import numpy as np
from _lab import Lab, run
from sklearn.datasets import make_moons

import zoo
from zoo import plots

POINTS, OTHERS = 100, 4000
REMEDIES = {"none": {}, "L2, 0.003": {"l2": 0.003}, "dropout, 0.7": {"dropout": 0.7}}


def experiment(lab: Lab) -> None:
    data = zoo.read(make_moons(POINTS + OTHERS, noise=0.35, random_state=0))
    share = OTHERS / len(data)
    lab.uses(f"two half-moons with noise; {POINTS} to train on and {OTHERS:,} to validate")
    figure, axes = plots.figure(2, 3, (10, 6), sharey="row")
    rows = []
    for (name, remedy), (top, bottom) in zip(REMEDIES.items(), axes.T, strict=True):
        options = {"recipe": "textbook", "optimizer": "adam", "lr": 0.003, "hidden": (128, 128)}
        steps = lab.size(1000, 1500, 10_000)
        trained = zoo.train(
            data, validation=share, steps=steps, gradients="manual", **options, **remedy
        )
        history, (train, validation) = trained.history, trained.scores.values()
        measured = ~np.isnan(history["validation_cost"])
        for column, label in (("training_loss", "training"), ("validation_cost", "validation")):
            bottom.plot(history["step"][measured], history[column][measured], label=label)
        bottom.set(xlabel="step")
        plots.decision_boundary(top, trained.model, zoo.split(data, share, stratify=True)[0])
        top.set_title(f"{name}: {validation['accuracy']:.1%} on other points")
        rows.append(
            {
                "remedy": name,
                "training_loss": train["mean_loss"],
                "least_loss": np.nanmin(history["validation_cost"]),
                "last_loss": validation["mean_loss"],
                "accuracy": validation["accuracy"],
            }
        )
    axes[1, 0].set(ylabel="loss")
    axes[1, 0].legend()
    lab.save(figure)

    table = lab.table("The training loss, and on the validation points", rows)
    none = table.loc["none"]
    lab.claim(
        "Left alone, a large network learns the noise.",
        none.last_loss > 1.5 * none.least_loss,
        f"Its training loss falls to {none.training_loss:.3f}, while its validation loss climbs "
        f"from {none.least_loss:.2f} to {none.last_loss:.2f}.",
    )
    for name, row in table.drop("none").iterrows():
        lab.claim(
            f"With {name.partition(',')[0]} it fits the training points worse, and others better.",
            row.training_loss > none.training_loss and row.last_loss < none.last_loss,
            f"The losses end at {row.training_loss:.2f} and {row.last_loss:.2f}, and the accuracy "
            f"goes from {none.accuracy:.1%} to {row.accuracy:.1%}.",
        )


if __name__ == "__main__":
    run(experiment, __doc__)
