"""House prices: does wiring a network by hand beat a fully connected one?

Each of three hidden units is connected only to the inputs that a person would choose for it. The
living area of the neighbours' houses, `sqft_living15`, is a proxy for the neighbourhood's wealth.
"""

import _data
import numpy as np

import zoo
from zoo import Lab, plots, run_experiment

HOUSE = {
    "family size": ["bedrooms", "sqft_living"],
    "walkability": ["zipcode"],
    "school quality": ["zipcode", "sqft_living15"],
}
# The same pattern of edges, for the built-in stand-in.
PATIENT = {"build": ["age", "bmi"], "pressure": ["bp"], "circulation": ["bp", "s5"]}


def inputs_of(wiring: dict[str, list[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in wiring.values() for name in names))


def experiment(lab: Lab) -> None:
    task = _data.houses(lab, inputs_of(HOUSE), stand_in_columns=inputs_of(PATIENT))
    models = {
        "linear": {"hidden": []},
        "wired, 3 units": {"wire": PATIENT if "bmi" in task.train.x else HOUSE},
        "full, 3 units": {"hidden": [3]},
        "full, 64 units": {"hidden": [64]},
    }
    seeds = range(lab.size(2, 5, 20))
    runs = {
        name: [zoo.train(task.train, test=task.test, seed=seed, **options) for seed in seeds]
        for name, options in models.items()
    }
    r2 = {name: [trained.scores["test"]["r2"] for trained in runs[name]] for name in runs}
    rows = [
        {
            "model": name,
            "parameters": runs[name][0].model.net.parameter_count,
            "r2": np.mean(r2[name]),
            "spread": np.std(r2[name], ddof=1),
        }
        for name in runs
    ]
    table = lab.table(f"Test R² over {len(seeds)} seeds", rows)

    linear, wired, full, wide = table.itertuples()
    lab.claim(
        "A fully connected network does as well without being told what its units mean.",
        full.r2 >= wired.r2 - np.hypot(full.spread, wired.spread),
        f"With three units, test R² is {full.r2:.3f} ± {full.spread:.3f} fully connected "
        f"({full.parameters} parameters) and {wired.r2:.3f} ± {wired.spread:.3f} wired by hand "
        f"({wired.parameters}). With 64 units it is {wide.r2:.3f}.",
    )
    lab.claim(
        "The hand-wired units improve on a linear model.",
        wired.r2 > linear.r2 + max(0.01, wired.spread),
        f"Their test R² is {wired.r2:.3f}, against {linear.r2:.3f} for the linear model.",
    )

    figure, (*drawings, scores) = plots.figure(1, 3, (11.5, 3.7))
    for ax, name in zip(drawings, ["wired, 3 units", "full, 3 units"], strict=True):
        plots.network(ax, runs[name][0].model)
        ax.set_title(name)
    for name, values in r2.items():
        scores.plot(values, [name] * len(values), "o", color=plots.COLOURS[0], alpha=0.6)
    scores.set(xlabel="test R² (a dot for each seed)", ylim=(3.5, -0.5))
    scores.locator_params(axis="x", nbins=5)
    scores.grid(axis="y", color="0.92")
    figure.suptitle(plots.plain(task.name))
    lab.save(figure)


if __name__ == "__main__":
    run_experiment(experiment, __doc__, _data.OPTIONS)
