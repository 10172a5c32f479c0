import sys
from functools import partial

import jax.numpy as jnp
import numpy as np
import optax
import optuna
import pytest

import zoo

# Its cost is least at a = 0.01 and b = "right", and it diverges above a = 10.
TASK = zoo.Task(
    init=lambda key, h: jnp.zeros(()),
    loss=lambda w, batch, key, h: (
        w**2 + jnp.where(h["a"] > 10, jnp.nan, jnp.log10(h["a"] / 0.01) ** 2) + (h["b"] != "right")
    ),
    optimizer=lambda h: optax.sgd(0.1),
)
OVER = {"a": zoo.log_range(1e-6, 1e3), "b": ["wrong", "right"]}
sweep = partial(zoo.sweep_task, TASK, np.zeros(2), OVER, steps=1)


def test_later_batches_learn_from_earlier_ones_and_the_study_is_told_each_cost():
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    costs = sweep(adaptive=48, study=study).to_frame()["train_cost"].fillna(np.inf)
    assert [trial.value for trial in study.trials] == costs.tolist()
    assert costs[32:].median() < costs[:16].median() / 2


def test_a_search_that_is_stopped_and_extended_chooses_what_one_long_search_does(tmp_path):
    heard = []

    def stop(row):
        heard.append(row)
        if len(heard) == 17:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sweep(adaptive=32, out=tmp_path, callback=stop)
    finished = len(zoo.load_sweep(tmp_path).trials)
    longer = sweep(adaptive=40, out=tmp_path)
    assert (longer.reused, longer.timings.model_steps) == (finished, 40 - finished)
    assert longer.trials == sweep(adaptive=40).trials == zoo.load_sweep(tmp_path).trials
    with pytest.raises(zoo.InputError, match="different sweep"):
        sweep(adaptive=20, out=tmp_path)


def test_the_command(cli, tmp_path):
    options = ["--lr", "1e-5..1e-1", "--hidden", "3", "--steps", "30", "--adaptive", "32"]
    result = cli("sweep", "iris", *options, "--out", tmp_path, "--json").json
    assert result["trials"] == 32 and result["best"]["lr"] > 0.01


def test_without_optuna_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(zoo.InputError, match=r"pip install .*\[optuna\]"):
        sweep(adaptive=4)


@pytest.mark.parametrize("budget", [18, 99])
def test_no_listed_setting_is_chosen_twice(budget):
    over = {"a": zoo.log_range(1e-3, 1, 20), "b": ["right"]}
    result = zoo.sweep_task(TASK, np.zeros(2), over, steps=1, adaptive=budget)
    assert len({row["a"] for row in result.trials}) == len(result.trials) == min(budget, 20)
