"""How do dropout and L2 regularisation affect overfitting?

A 2-128-128-1 network is trained on 100 points from two noisy half-moons, and validated on 4,000.
"""

import numpy as np
from sklearn.datasets import make_moons

import zoo
from zoo import Lab, plots, run_experiment

TRAINING_SIZE, VALIDATION_SIZE = 100, 4000
REGULARISERS = {"none": {}, "L2, 0.003": {"l2": 0.003}, "dropout, 0.7": {"dropout": 0.7}}


def experiment(lab: Lab) -> None:
    data = zoo.read(make_moons(TRAINING_SIZE + VALIDATION_SIZE, noise=0.35, random_state=0))
    fraction = VALIDATION_SIZE / len(data)
    sizes = f"{TRAINING_SIZE} training and {VALIDATION_SIZE:,} validation examples"
    lab.uses(f"two half-moons with noise; {sizes}")
    figure, axes = plots.figure(2, 3, (10, 6), sharey="row")
    rows = []
    for (name, regulariser), (top, bottom) in zip(REGULARISERS.items(), axes.T, strict=True):
        options = {"recipe": "textbook", "optimizer": "adam", "lr": 0.003, "hidden": (128, 128)}
        steps = lab.size(1000, 1500, 10_000)
        trained = zoo.train(
            data, validation=fraction, steps=steps, gradients="manual", **options, **regulariser
        )
        history, (train, validation) = trained.history, trained.scores.values()
        measured = ~np.isnan(history["validation_cost"])
        for column, label in (("training_loss", "training"), ("validation_cost", "validation")):
            bottom.plot(history["step"][measured], history[column][measured], label=label)
        bottom.set(xlabel="step")
        plots.decision_boundary(top, trained.model, zoo.split(data, fraction, stratify=True)[0])
        top.set_title(f"{name}\n{validation['accuracy']:.1%} validation accuracy")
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
        "Without regularisation, a large network overfits.",
        none.last_loss > 1.5 * none.least_loss,
        f"Its training loss falls to {none.training_loss:.3f}, while its validation loss climbs "
        f"from {none.least_loss:.2f} to {none.last_loss:.2f}.",
    )
    for name, row in table.drop("none").iterrows():
        method = name.partition(",")[0]
        lab.claim(
            f"Using {method} raises the training loss and lowers the validation loss.",
            row.training_loss > none.training_loss and row.last_loss < none.last_loss,
            f"They end at {row.training_loss:.2f} and {row.last_loss:.2f}, and the accuracy "
            f"goes from {none.accuracy:.1%} to {row.accuracy:.1%}.",
        )


if __name__ == "__main__":
    run_experiment(experiment, __doc__)
