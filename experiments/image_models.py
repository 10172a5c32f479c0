"""Dense layers, patches, convolutions or pretrained features: which tells the animals apart?

Each model uses the settings of the `auto` recipe. The pretrained ResNet is downloaded once. It is
skipped with `--quick`, or if it cannot be downloaded.
"""

from dataclasses import replace

import _data
import numpy as np

import zoo
from zoo import Lab, plots, run_experiment

MODELS = {
    "dense, on pixels": {"features": "pixels"},
    "dense, on patches": {"features": "patches"},
    "convolutions": {"conv": (16, 32), "gradients": "manual"},
    "dense, on ResNet-18": {"features": "resnet18"},
}
SMALLEST_SIDE = 16


def enlarged(data: zoo.Dataset) -> zoo.Dataset:
    """Upsamples images that are too small for patch features."""
    times = -(-SMALLEST_SIDE // min(data.x.shape[1:3]))
    return replace(data, x=data.x.repeat(times, axis=1).repeat(times, axis=2))


def experiment(lab: Lab) -> None:
    task = _data.animals(lab)
    train, test, rows = enlarged(task.train), enlarged(task.test), []
    for name, options in list(MODELS.items())[: lab.size(3, 4, 4)]:
        shorter = {"epochs": 10} | ({"augment": "none"} if "conv" in options else {})
        try:
            trained = zoo.train(train, test=test, **options, **lab.size(shorter, {}, {}))
        except zoo.InputError as error:
            if options.get("features") != "resnet18":
                raise
            print(f"Skipped {name}: {error}")
            continue
        scores = trained.scores["test"]
        low, high = scores.intervals["accuracy"]
        rows.append({"model": name, "accuracy": scores["accuracy"], "low": low, "high": high})
    table = lab.table("Test accuracy, with its 95% interval", rows)

    figure, ax = plots.figure(size=(7, 3))
    error_bars = np.abs(table[["low", "high"]].T - table.accuracy)
    ax.barh(table.index, table.accuracy, xerr=error_bars, capsize=4)
    ax.axvline(scores.baseline["accuracy"], color="black", linestyle=":")
    ax.set(xlim=(0, 1), xlabel="test accuracy, with its 95% interval (dotted: baseline)")
    ax.set_title(plots.plain(task.name))
    ax.invert_yaxis()
    lab.save(figure)

    pixels, patches, convolutions, *pretrained = (row for _, row in table.iterrows())
    lab.claim(
        "Convolutions beat dense layers on pixels, by more than chance.",
        convolutions.low > pixels.high,
        f"Their test accuracy is {convolutions.accuracy:.1%}, against {pixels.accuracy:.1%}.",
    )
    lab.claim(
        "Kernels that are trained by backprop beat patches that are learned without labels.",
        convolutions.low > patches.high,
        f"Patches reach {patches.accuracy:.1%}.",
    )
    for features in pretrained:
        lab.claim(
            "Features pretrained on a million other photos beat all three.",
            features.low > table.high.iloc[:3].max(),
            f"ResNet-18 features reach {features.accuracy:.1%}.",
        )


if __name__ == "__main__":
    run_experiment(experiment, __doc__, _data.OPTIONS)
