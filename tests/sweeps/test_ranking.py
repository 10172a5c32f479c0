"""The user's metric ranks a sweep of a Task, whatever its loss does."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import zoo
from zoo.sweeps import halving, task_plan
from zoo.sweeps.store import Record

FORMATS = Path(__file__).parents[1] / "formats"
ROWS = np.ones(4, np.float32)
WEIGHTS = {"weight": [0.01, 0.1, 1.0, 10.0]}

# The lowest weight has the lowest loss, and the highest weight has the lowest error.
WEIGHTED = zoo.Task(
    init=lambda key, h: jnp.zeros(()),
    loss=lambda w, batch, key, h: h["weight"] * (w - 1) ** 2 + w**2,
    optimizer=lambda h: optax.sgd(0.04),
    evaluate=lambda w, batch, h: {"cost": (w - 1) ** 2, "closeness": w},
)

# As with a policy gradient, the value of the loss rises while its gradient improves the model.
SURROGATE = zoo.Task(
    init=lambda key, h: jnp.zeros(()),
    loss=lambda w, batch, key, h: jnp.floor(w) ** 2 - w,
    optimizer=lambda h: optax.sgd(h["lr"]),
    evaluate=lambda w, batch, h: {"cost": -w},
)


@pytest.mark.parametrize("validation", [None, ROWS])
def test_a_rising_loss_is_neither_divergence_nor_a_handicap(validation):
    over = {"lr": [0.01, 0.5, 100.0, 1e30]}
    result = zoo.sweep_task(SURROGATE, ROWS, over, steps=10, validation=validation)
    assert [row["lr"] for row in result.leaderboard] == [100, 0.5, 0.01, 1e30]
    assert [row["status"] for row in result.leaderboard] == ["done"] * 3 + ["diverged"]


@pytest.mark.slow
@pytest.mark.parametrize("data", [None, ROWS])
@pytest.mark.parametrize("search", [{}, {"halving": True}, {"adaptive": 3}])
def test_evaluate_ranks_without_validation_data(data, search):
    result = zoo.sweep_task(WEIGHTED, data, WEIGHTS, steps=90, **search)
    weight = max(row["weight"] for row in result.trials)
    column = "validation_cost" if data is None else "train_evaluation_cost"
    assert (result.best["weight"], result.chosen_by) == (weight, column)
    assert result.best[column] == pytest.approx((1 + weight) ** -2, 1e-2)
    assert result.best["train_cost"] == pytest.approx(weight / (1 + weight), 1e-2)


@pytest.mark.slow
def test_an_adaptive_search_is_told_the_metric():
    study = pytest.importorskip("optuna").create_study()
    search = {"adaptive": 3, "study": study, "rank_by": "closeness", "maximize": True}
    result = zoo.sweep_task(WEIGHTED, None, WEIGHTS, steps=9, **search)
    assert study.best_value == -max(row["validation_closeness"] for row in result.trials)


@pytest.mark.slow
@pytest.mark.parametrize(("maximize", "winner"), [(True, 10), (False, 0.01)])
def test_any_metric_ranks_in_either_direction(tmp_path, maximize, winner):
    ranking = {"rank_by": "closeness", "maximize": maximize}
    zoo.sweep_task(WEIGHTED, ROWS, WEIGHTS, steps=9, validation=0.5, out=tmp_path, **ranking)
    stored = zoo.load_sweep(tmp_path)
    assert (stored.chosen_by, stored.best["weight"]) == ("validation_closeness", winner)


def test_a_cost_that_is_not_finite_is_divergence():
    task = replace(WEIGHTED, evaluate=lambda w, batch, h: {"cost": jnp.log(0.6 - w)})
    result = zoo.sweep_task(task, None, WEIGHTS, steps=90)
    assert [row["status"] for row in result.trials] == ["done"] * 3 + ["diverged"]


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"rank_by": "closenes"}, "Did you mean 'closeness'"),
        ({"evaluate": None}, {"rank_by": "closeness"}, "Choose from: cost"),
        ({"evaluate": lambda w, batch, h: {"cost": jnp.ones(2)}}, {}, "as a scalar"),
        ({}, {"batch_size": 2}, "need `data`"),
        ({}, {"validation": 0.2}, "need `data`"),
    ],
)
def test_bad_requests(changes, options, message):
    with pytest.raises(zoo.InputError, match=message):
        zoo.sweep_task(replace(WEIGHTED, **changes), None, WEIGHTS, steps=2, **options)


@pytest.mark.slow
def test_stored_scores_are_not_reused_after_the_metric_is_edited(tmp_path):
    sweep = partial(zoo.sweep_task, data=None, over=WEIGHTS, steps=5, out=tmp_path)
    sweep(WEIGHTED)
    assert sweep(WEIGHTED).reused == 4
    with pytest.raises(zoo.InputError, match="its code"):
        sweep(replace(WEIGHTED, evaluate=lambda w, batch, h: {"cost": w, "closeness": w}))


@pytest.mark.parametrize(("rows", "winner"), [(10, 1), (10_000, 0), (None, 0)])
def test_a_network_cannot_win_by_luck_on_a_few_validation_rows(rows, winner):
    stored = zoo.load_sweep(FORMATS / "3" / "task")
    manifest = replace(
        stored.manifest, ranked_by="validation_cost", maximize=False, validation_rows=rows
    )
    costs = [(50.0, 0.0), (0.2, 0.03), (0.01, 0.04), (0.5, 0.6)]
    for identity, (train, validation) in zip(manifest.ids, costs, strict=True):
        scores = {"train_cost": train, "validation_cost": validation}
        stored.store.records[identity, 1] = Record(identity, 1, 9, scores, ())
    result = replace(stored, manifest=manifest)
    assert result.best["trial"] == winner
    assert result.leaderboard[0]["validation_cost"] == costs[winner][1]
    assert ("may be luck" in result.caveat) == (winner != 0)


def as_format_2(folder):
    """Rewrites a sweep as release 0.2.0 stored it, with no scores after a hundredfold rise.

    A sample cannot be resumed instead, since ids depend on the version of JAX.
    """
    for path in [folder / "sweep.json", *folder.glob("results/*.json")]:
        content = json.loads(path.read_text()) | {"format_version": 2}
        content = {
            k: v for k, v in content.items() if k not in ("maximize", "validation_rows", "brackets")
        }
        for record in content.get("records", ()):
            cost = record["scores"].get("train_cost", 0)
            record |= {"unstable": cost > 2, "scores": {} if cost > 100 else record["scores"]}
        path.unlink()
        name = f"0-old{path.name}" if "records" in content else path.name
        path.with_name(name).write_text(json.dumps(content))
        if path.with_suffix(".npz").exists():
            path.with_suffix(".npz").rename(path.with_name(name).with_suffix(".npz"))


@pytest.mark.slow
def test_resuming_format_2_trains_again_only_what_diverged_by_rising(tmp_path):
    sweep = partial(zoo.sweep_task, SURROGATE, ROWS, steps=10, validation=ROWS, out=tmp_path)
    sweep({"lr": [0.01, 0.5, 100.0, 1e38]})
    as_format_2(tmp_path)
    statuses = [row["status"] for row in zoo.load_sweep(tmp_path).trials]
    assert statuses == ["done", "done", "diverged", "diverged"]
    assert zoo.load_sweep(tmp_path).best["lr"] == 0.01
    result = sweep({"lr": [0.01, 0.5, 2.0, 100.0, 1e38]})
    assert [row["lr"] for row in result.leaderboard] == [100, 2, 0.5, 0.01, 1e38]
    assert result.reused == 3
    assert zoo.load_sweep(tmp_path).trials == result.trials


@pytest.mark.slow
def test_resuming_format_2_never_ranks_a_loss_among_evaluation_costs(tmp_path, monkeypatch):
    sweep = partial(zoo.sweep_task, data=ROWS, steps=90, out=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(task_plan, "_with_evaluation_cost", lambda task: task)
        sweep(WEIGHTED, over=WEIGHTS)
    as_format_2(tmp_path)
    assert zoo.load_sweep(tmp_path).best["weight"] == 0.01
    with pytest.raises(zoo.InputError, match="different sweep"):
        sweep(WEIGHTED, over={"weight": [0.01, 5.0]})
    result = sweep(WEIGHTED, over={"weight": [*WEIGHTS["weight"], 5.0]})
    assert [row["weight"] for row in result.leaderboard] == [10, 5, 1, 0.1, 0.01]
    assert result.reused == 0


@pytest.mark.slow
def test_resuming_format_2_repeats_the_shortened_runs_of_halving(tmp_path):
    sweep = partial(zoo.sweep_task, WEIGHTED, ROWS, WEIGHTS, steps=90, halving=True, out=tmp_path)
    expected = sweep().trials
    as_format_2(tmp_path)
    assert zoo.load_sweep(tmp_path).trials == expected
    result = sweep()
    assert (result.trials, result.timings.model_steps) == (expected, 4 * 30)


@pytest.mark.slow
def test_an_adaptive_sweep_of_format_2_extends_without_training_again(tmp_path, monkeypatch):
    over = {"weight": zoo.log_range(0.1, 1)}
    sweep = partial(zoo.sweep_task, WEIGHTED, ROWS, over, steps=9, out=tmp_path)
    with monkeypatch.context() as patch:  # that release trained every setting in full
        patch.setattr(halving, "rungs_of", lambda settings, *_: [(len(settings), 1)])
        old = sweep(adaptive=8).trials
    as_format_2(tmp_path)
    result = sweep(adaptive=16)
    assert (result.trials[:8], result.reused) == (old, 8)
    assert result.timings.model_steps == sum(row["steps_run"] for row in result.trials[8:])


def test_a_sweep_of_format_3():
    stored = zoo.load_sweep(FORMATS / "3" / "task")
    assert [row["weight"] for row in stored.leaderboard] == [10, 1, 0.1, 0.01]
    assert stored.chosen_by == "train_closeness"
    assert stored.best["train_evaluation_cost"] == pytest.approx(1 / 121, 1e-4)
    np.testing.assert_allclose(stored.params(stored.best), 10 / 11, 1e-5)


@pytest.mark.parametrize("ranking", [{"rank_by": "score"}, {"maximize": True}])
def test_keeping_the_best_step_by_another_measure_than_the_ranking_is_refused(ranking):
    task = zoo.Task(
        init=lambda key, h: jnp.zeros(()),
        loss=lambda p, batch, key, h: (p - 1) ** 2,
        optimizer=lambda h: optax.sgd(0.1),
        evaluate=lambda p, batch, h: {"cost": p, "score": p},
    )
    with pytest.raises(zoo.InputError, match="lowest `cost`"):
        zoo.sweep_task(task, np.zeros(50), steps=5, validation=0.2, keep="best", **ranking)


def test_an_adaptive_sweep_of_format_3():
    stored = zoo.load_sweep(FORMATS / "3" / "adaptive")
    assert [row["status"] for row in stored.leaderboard] == ["done", "done", "pruned"]
    assert stored.manifest.brackets == (3,)
    gaps, history = (1 - stored.best["lr"]) ** np.arange(4), stored.history(stored.best)
    np.testing.assert_allclose(history["validation_gap"], gaps[1:], 1e-5)
    np.testing.assert_allclose(history["w"], 1 - gaps[:3], 1e-5)
