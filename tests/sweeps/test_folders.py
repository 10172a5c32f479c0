"""Nothing in a sweep's folder is lost or redone: by Ctrl-C, another sweep, or an extension."""

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

import zoo
from zoo.sweeps import runner

pytestmark = pytest.mark.slow


def small(out, data="iris", **options):
    over = {"lr": zoo.log_range(1e-4, 0.1, 10)}
    return zoo.sweep(data, over, out=out, **{"hidden": 3, "epochs": 18} | options)


@pytest.mark.parametrize("moment", [0.2, 0.9])
def test_ctrl_c_loses_no_step_even_under_halving(tmp_path, moment):
    def interrupt(done):
        if done > moment:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        small(tmp_path, halving=True, progress=interrupt)
    resumed, whole = small(tmp_path, halving=True), small(None, halving=True)
    assert resumed.timings.model_steps <= (1 - moment) * whole.timings.model_steps
    assert resumed.trials == whole.trials
    np.testing.assert_equal(resumed.model.params, whole.model.params)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_finished_sweep_is_reused_and_any_other_is_refused(tmp_path):
    first, again = small(tmp_path), small(tmp_path)
    assert (again.reused, again.timings.model_steps, again.best) == (10, 0, first.best)

    before = contents(tmp_path)
    others = [
        ({"epochs": 19}, "epochs was 18"),
        ({"data": "wine"}, "data"),
        ({"halving": True}, "halving"),
    ]
    for change, message in others:
        with pytest.raises(zoo.InputError, match=f"different sweep.*{message}"):
            small(tmp_path, **change)
    assert contents(tmp_path) == before
    with (
        FileLock(tmp_path / ".lock-0"),
        pytest.raises(zoo.InputError, match=r"Another process.*\.lock-0"),
    ):
        small(tmp_path)
    assert contents(tmp_path).items() >= before.items() - {(tmp_path / ".lock-0", b"")}


def test_a_sweep_differs_by_its_class_weights_and_by_how_its_target_is_read(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) % 20
    small(tmp_path / "a", (x, y), class_weight={np.int64(1): 1.0})
    with pytest.raises(zoo.InputError, match=r"different sweep.*class_weight"):
        small(tmp_path / "a", (x, y), class_weight={np.int64(1): 50.0})
    small(tmp_path / "b", (x, y), l2=0)
    assert small(tmp_path / "b", (x, pd.Series(y)), l2=0).reused
    with pytest.raises(zoo.InputError, match="different sweep"):
        small(tmp_path / "b", (x, y), l2=0, output="softmax")


def test_another_model_in_best_is_replaced_only_on_request(tmp_path):
    winner = small(tmp_path).model
    zoo.train("iris", hidden=9, steps=5, out=tmp_path / "best", overwrite=True)
    with pytest.raises(zoo.InputError, match="overwrite=True"):
        small(tmp_path)
    assert zoo.load(tmp_path / "best").net.sizes == (4, 9, 3)

    (stored,) = tmp_path.glob("results/*.npz")
    stored.write_bytes(stored.read_bytes()[:99])  # and what can be computed again is
    small(tmp_path, overwrite=True)
    np.testing.assert_allclose(zoo.load(tmp_path / "best").params["W1"], winner.params["W1"], 1e-3)


def test_a_users_own_files_are_not_replaced(tmp_path):
    (tmp_path / "trials.csv").write_text("mine")
    with pytest.raises(zoo.InputError, match=r"already holds trials\.csv"):
        small(tmp_path)
    assert contents(tmp_path) == {tmp_path / "trials.csv": b"mine"}


def tiny(out, over, **options):
    return zoo.sweep("iris", over, out=out, **{"steps": 27, "dtype": "float64"} | options)


def test_added_values_seeds_and_options_train_only_the_new_trials(tmp_path):
    tiny(tmp_path, {"lr": [0.001, 0.01]}, hidden=3)
    rates = {"lr": [0.001, 0.003, 0.01, 0.1]}
    larger = [
        (rates, {"hidden": 3}, 4),
        (rates, {"hidden": 3, "seeds": 2}, 8),
        (rates | {"hidden": [3], "optimizer": ["gd", "adam"]}, {"seeds": 2, "l2": None}, 16),
    ]
    before = 2
    for over, options, count in larger:
        result = tiny(tmp_path, over, **options)
        assert (result.reused, result.timings.model_steps) == (before, 27 * (count - before))
        before = count
    fresh, stored = tiny(None, over, **options), zoo.load_sweep(tmp_path)
    pd.testing.assert_frame_equal(stored.to_frame(), fresh.to_frame(), rtol=1e-9)
    np.testing.assert_allclose(stored.model.params["W1"], fresh.model.params["W1"], 1e-9)
    with pytest.raises(
        zoo.InputError, match=r"it has 16 trials, not 4.*includes all of its trials"
    ):
        tiny(tmp_path, rates, hidden=3)


def test_a_halving_sweep_is_extended_on_its_own_rungs(tmp_path):
    rates = list(zoo.log_range(1e-4, 0.1, 12))
    first = tiny(tmp_path, {"lr": rates[:6]}, hidden=3, halving=True)
    assert first.timings.model_steps == 6 * 9 + 2 * (27 - 9)
    more = tiny(tmp_path, {"lr": rates}, hidden=3, halving=True)
    assert more.timings.model_steps == 6 * 9 + 4 * (27 - 9)
    assert more.best["lr"] > first.best["lr"]
    assert [row["status"] for row in more.trials].count("done") == 6


def test_past_the_room_for_parameters_the_winner_is_kept_and_others_are_trained_again(
    tmp_path, monkeypatch
):
    over = {"lr": [0.001, 0.1, 0.01]}
    whole = tiny(None, over, hidden=3)
    monkeypatch.setattr(runner, "MAX_KEPT_BYTES", 0)
    result, stored = tiny(tmp_path, over, hidden=3), zoo.load_sweep(tmp_path)
    np.testing.assert_equal(stored.params(stored.best), stored.model.params)
    np.testing.assert_allclose(result.params(0)["W1"], whole.params(0)["W1"], 1e-9)
    with pytest.raises(zoo.InputError, match="not stored"):
        stored.params(0)


def test_an_extension_that_failed_does_not_lock_the_folder(tmp_path):
    def fail(done):
        if 0.5 < done < 1:
            raise KeyboardInterrupt

    tiny(tmp_path, {"lr": [0.01]}, hidden=3)
    with pytest.raises(KeyboardInterrupt):
        tiny(tmp_path, {"lr": [0.01, 0.5]}, hidden=3, progress=fail)
    assert tiny(tmp_path, {"lr": [0.01, 0.1]}, hidden=3).reused == 1
