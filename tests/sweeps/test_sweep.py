import csv
import html
import statistics

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo
from zoo.engine import placement
from zoo.sweeps import search

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 4))
DATA = (X, (X[:, 0] * X[:, 1] > 0).astype(int))
WIDE = (RANDOM.normal(size=(60, 90)), DATA[1])
QUANTITY = (X, X[:, 0] * 2)


@pytest.mark.parametrize(
    ("data", "over", "options"),
    [
        (DATA, {"lr": [0.3, 0.1, 0.01], "hidden": [(3,), (4, 2)]}, {"recipe": "textbook"}),
        (
            WIDE,
            {"l2": [0, 0.1], "seed": [0, 5]},
            {"recipe": "textbook", "hidden": 3, "validation": 0},
        ),
        (DATA, {"lr": [0.03, 0.01, 0.001], "seed": [1, 2]}, {"hidden": 5, "batch_size": 16}),
        (DATA, {"seed": [0, 1, 2, 3, 4]}, {"hidden": 5, "batch_size": 16, "gradients": "manual"}),
    ],
    ids=["full batch", "gram", "shared batches", "own batches"],
)
def test_every_trial_equals_the_same_run_done_alone(data, over, options):
    options = {**options, "steps": 300, "dtype": "float64"}
    result = zoo.sweep(data, over, **options)
    assert result.timings.devices == jax.local_device_count()
    assert len({row["train_cost"] for row in result.trials}) == np.prod(
        [len(v) for v in over.values()]
    )
    for row in result.trials:
        setting = {name: row[name] for name in over}
        if "hidden" in over:
            setting["hidden"] = tuple(map(int, row["hidden"].split(",")))
        alone = zoo.train(data, **options, **setting)
        for part, scores in alone.scores.items():
            assert row[f"{part}_cost"] == pytest.approx(scores["cost"], rel=1e-9)
        if row == result.best:
            for name, value in alone.model.params.items():
                np.testing.assert_allclose(result.model.params[name], value, rtol=0, atol=1e-9)


def test_each_architecture_is_compiled_once(caplog):
    caplog.set_level("DEBUG", "jax._src.dispatch")  # `jax.log_compiles` covers only one thread

    def compilations(over):
        caplog.clear()
        zoo.sweep(DATA, {**over, "hidden": [(7,), (7, 3)]}, steps=11, batch_size=13)
        return sum("Finished XLA compilation of jit(advance_all)" in m for m in caplog.messages)

    assert compilations({"lr": zoo.log_range(1e-3, 0.1, 40), "l2": [0, 1], "seed": [0, 1]}) == 2
    assert compilations({"lr": zoo.log_range(1e-5, 0.2, 40), "l2": [2, 3], "seed": [7, 8]}) == 0


def test_a_diverged_trial_is_marked_and_never_chosen():
    result = zoo.sweep(QUANTITY, {"lr": [100, 0.001, 0.05]}, recipe="textbook", hidden=3, steps=99)
    assert [row["status"] for row in result.trials] == ["diverged", "done", "done"]
    assert result.trials[0]["train_cost"] is None
    assert (result.best["lr"], result.chosen_by) == (0.05, "train_cost")


def test_the_winner_has_the_best_mean_validation_cost_over_seeds_and_folds():
    result = zoo.sweep("iris", {"lr": [1e-4, 0.03, 1e-3]}, seeds=2, folds=3, hidden=4, epochs=10)
    order = [(lr, seed, fold) for lr in (1e-4, 0.03, 1e-3) for seed in (0, 1) for fold in range(3)]
    assert [(row["lr"], row["seed"], row["fold"]) for row in result.trials] == order
    costs = [row["validation_cost"] for row in result.trials if row["lr"] == 0.03]
    top = result.leaderboard[0]
    assert top["lr"] == result.best["lr"] == result.run.hyperparameters.lr == 0.03
    assert top["validation_cost"] == pytest.approx(statistics.mean(costs))
    assert top["spread"] == pytest.approx(statistics.stdev(costs))
    assert sum(result.run.rows.values()) == 150


@pytest.mark.slow
def test_halving_stops_poor_settings_and_finishes_the_rest_as_a_full_sweep_would():
    over = {"lr": zoo.log_range(1e-5, 0.03, 18)}
    options = {"hidden": 4, "steps": 180, "dtype": "float64"}
    full, halved = (zoo.sweep("iris", over, halving=on, **options) for on in (False, True))
    assert [row["status"] for row in halved.trials].count("done") == 2
    assert halved.timings.model_steps == 18 * 20 + 6 * (60 - 20) + 2 * (180 - 60)
    for short, long in zip(halved.trials, full.trials, strict=True):
        assert (short["steps_run"] == 180) == (short["status"] == "done")
        if short["status"] == "done":
            assert short["validation_cost"] == pytest.approx(long["validation_cost"], rel=1e-9)
    assert halved.best["lr"] == full.best["lr"]


def test_when_the_leaders_diverge_late_the_next_take_their_place():
    """Above a rate of 2/9 the first weight oscillates away, from an error too small to show yet."""
    x = np.array([[3, 1], [-3, 1], [3, -1], [-3, -1]]) * [1, 0.7]
    data, options = (x, x @ [3e-4, 1]), {"recipe": "textbook", "hidden": (), "steps": 90}
    over = {"lr": [0.01, 0.02, 0.03, 0.236, 0.237, 0.238]}
    result = zoo.sweep(data, over, halving=True, **options)
    assert [row["status"] for row in result.trials].count("diverged") >= 2
    assert (result.best["lr"], result.best["status"]) == (0.03, "done")
    assert result.run.scores["train"]["cost"] == result.best["train_cost"]


def test_with_every_trial_diverged_there_is_a_table_and_nothing_to_draw():
    result = zoo.sweep(QUANTITY, {"lr": [1e30]}, optimizer="gd", hidden=3, steps=9)
    assert result.best is None and result.to_frame()["validation_cost"].isna().all()
    for plot in (result.plot_curves, result.plot_heat_map, result.plot_leaderboard):
        with pytest.raises(zoo.InputError, match="nothing to draw"):
            plot()


def test_the_winner_of_folds_keeps_what_was_asked():
    result = zoo.sweep(DATA, {"lr": [0.1]}, folds=2, keep="last", hidden=3, steps=9)
    assert not result.run.hyperparameters.keep_best


@pytest.mark.slow
def test_a_wild_rate_does_not_win_by_one_lucky_epoch():
    """Its 13 validation rows are easy, and huge weights get all of them right now and then.

    Such a run is chaotic, and one split's result depends on rounding, so several are averaged.
    """
    costs = []
    for seed in range(6):
        data, test = zoo.split(zoo.read("wine"), 0.3, stratify=True, seed=seed)
        result = zoo.sweep(data, {"lr": [0.01, 1.0]}, hidden=(64, 64), test=test)
        costs.append(result.run.scores["test"]["cost"])
    assert np.mean(costs) < 0.3


def test_random_search_is_repeatable_and_stays_in_its_ranges():
    over = {"lr": zoo.log_range(1e-4, 1e-1), "hidden": [(4,), (8,)]}

    def settings(over, count):
        space = search.space_of(over, None, random=count)
        return [space.settings(point) for point in space.points()]

    drawn = settings(over, 200)
    assert drawn == settings(over, 200) and drawn[:50] == settings(over, 50)
    exponents = np.log10([setting["lr"] for setting in drawn])
    assert exponents.min() >= -4 and exponents.max() <= -1
    assert np.median(exponents) == pytest.approx(-2.5, abs=0.3)
    assert len(settings({"lr": [1, 2, 2], "l2": [0, 1]}, 50)) == 4


@given(
    seeds=st.lists(st.integers(0, 5), min_size=1, max_size=80),
    limit=st.integers(1, 40),
    devices=st.integers(1, 5),
    threads=st.integers(1, 3),
    finished=st.sets(st.integers(1, 80)),
)
def test_chunks_hold_each_unfinished_trial_and_have_one_shape(
    seeds, limit, devices, threads, finished
):
    capacity = placement.Capacity(limit, devices, threads)
    chunks = placement.chunks_left(dict(enumerate(seeds)), finished, True, capacity)
    placed = [trial for chunk in chunks for trial in set(chunk.slots)]
    assert sorted(placed) == [trial for trial in range(len(seeds)) if trial not in finished]
    ((lanes, width),) = {np.shape(chunk.lanes) for chunk in chunks}
    assert lanes <= devices and width <= limit
    for chunk in chunks:
        assert width % chunk.run == 0
        runs = np.reshape([seeds[trial] for trial in chunk.slots], (-1, chunk.run))
        assert (runs == runs[:, :1]).all()


@pytest.mark.parametrize("counts", [(2048, 2048), (1023, 1025), (500,) * 5])
def test_a_wide_lane_with_several_seeds_has_one_batch_order_per_seed(counts):
    seeds = dict(enumerate(np.repeat(range(len(counts)), counts).tolist()))
    (chunk,) = placement.chunks(seeds, True, placement.Capacity(60_000, devices=1))
    assert (chunk.run, len(chunk.slots)) == (max(counts), max(counts) * len(counts))


def test_a_stored_sweep_opens_whole_without_its_data(tmp_path):
    result = zoo.sweep(DATA, {"lr": [0.1, 0.01]}, seeds=2, hidden=3, epochs=4, out=tmp_path)
    stored = zoo.load_sweep(tmp_path)
    assert (stored.trials, stored.leaderboard) == (result.trials, result.leaderboard)
    np.testing.assert_array_equal(stored.model.probabilities(X), result.model.probabilities(X))
    with (tmp_path / "trials.csv").open() as file:
        costs = [float(row["validation_cost"]) for row in csv.DictReader(file)]
    assert costs == stored.to_frame()["validation_cost"].tolist()
    assert len(list((tmp_path / "results").glob("*.npz"))) == 1


@pytest.mark.parametrize(
    ("over", "options", "message"),
    [
        ({"rate": [1]}, {}, "Unknown option 'rate' to sweep"),
        ({"lr": 0.1}, {}, "list of values"),
        ({"lr": []}, {}, "no values"),
        ({"lr": [0.1, -1]}, {}, "above 0"),
        ({"lr": [0.1]}, {"lr": 0.2}, "both swept and fixed"),
        ({"lr": zoo.log_range(1e-3, 1)}, {}, "needs a count"),
        ({"lr": zoo.log_range(1e-3, 1, 9999)}, {"seeds": 9999}, "the limit is"),
        ({}, {"folds": 1}, "folds must be"),
        ({}, {"folds": 3, "validation": 0.2}, "Leave out `validation`"),
    ],
)
def test_sweeps_that_make_no_sense_are_refused(tmp_path, over, options, message):
    with pytest.raises(zoo.InputError, match=message):
        zoo.sweep(DATA, over, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_results_display_in_a_notebook():
    over, test = {"lr": [1e-3, 1e-4, 1e-5]}, (-X, DATA[1])
    result = zoo.sweep(DATA, over, seeds=2, hidden=3, epochs=4, test=test)
    assert result._repr_html_().count("<tr>") == 4 + 7 and "validation cost" in repr(result)
    score = f"{result.run.scores['test']['accuracy']:.3g}"
    advice = (*result.advice, *result.run.advice)
    assert [item.kind for item in advice] == ["edge", "stuck"]
    for shown in (html.unescape(result._repr_html_()), repr(result)):
        assert all(text in shown for text in ("baseline", "optimistic", score, *map(str, advice)))
    assert list(result.run.to_frame().index) == ["train", "validation", "test"]
    assert result.plot_curves()._repr_png_().startswith(b"\x89PNG")


def test_penalties_are_never_ranked_on_the_training_rows():
    x = np.random.default_rng(0).normal(size=(60, 40))
    noise = (x, np.random.default_rng(1).normal(size=60))
    options = {"recipe": "textbook", "hidden": (), "lr": 0.1, "steps": 300}
    assert zoo.sweep(noise, {"l2": [0, 3]}, **options).best["l2"] == 3
    with pytest.warns(zoo.ZooWarning, match="held-out rows"):
        zoo.sweep(noise, {"l2": [0, 3]}, validation=0, **options)


def test_options_with_the_same_values_are_told_apart():
    trials = zoo.sweep("flower", {"batch_size": [None, 16], "steps": [None, 16]}, hidden=2).trials
    assert [(t["batch_size"] == 16, t["steps"] == 16) for t in trials] == [
        (False, False),
        (False, True),
        (True, False),
        (True, True),
    ]
