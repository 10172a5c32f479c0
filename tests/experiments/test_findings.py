"""Each script's numbers, and the verdicts that it draws from them. Timings are never asserted."""

import ast
import json
import re
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]


def test_every_script_is_tested_and_in_the_gallery():
    scripts = sorted((ROOT / "experiments").glob("[!_]*.py"))
    gallery = (ROOT / "docs" / "experiments.md").read_text()
    assert scripts
    for script in scripts:
        assert f"test_{script.stem}" in globals()
        assert f"## {ast.get_docstring(ast.parse(script.read_text())).splitlines()[0]}" in gallery
        assert (ROOT / "docs" / "figures" / f"{script.stem}.png").stat().st_size <= 60_000


def test_the_derivation_quotes_the_backward_pass_as_it_is():
    page = (ROOT / "docs" / "backprop.md").read_text()
    quoted = re.findall(r"\| `(d\w\[.*)` \|", page)
    assert len(quoted) == 4
    assert all(line in (ROOT / "zoo" / "nn" / "backprop.py").read_text() for line in quoted)


def test_cat_or_not(experiment):
    result = experiment("cat_or_not")
    accuracy, rates = result.tables
    assert "digits" in result.data and "stand-in" in result.data
    assert (accuracy["test"] > 0.9).all()
    assert rates["last cost"].is_monotonic_decreasing
    assert rates["rises"].iloc[0] == 0 < rates["rises"].iloc[-1]
    assert result.holds == [False, True]  # digits are too easy for depth to show


def test_cat_photos_give_the_published_curves(experiment, real_data):
    result = experiment("cat_or_not", "--data", real_data)
    published = json.loads((real_data / "published.json").read_text())
    expected = [published[name]["costs"][:6:5] for name in ("logistic", "two_layer", "four_layer")]
    np.testing.assert_allclose(result.tables[1]["ours"], np.ravel(expected), rtol=0, atol=1e-6)
    assert result.holds[1] and "stand-in" not in result.data


def test_three_animals(experiment):
    result = experiment("three_animals")
    sums, gaps, recall = result.tables
    assert list(sums.loc["softmax", ["least", "most"]]) == pytest.approx([1, 1])
    assert sums.least["one-vs-all"] < 0.9 < 1.1 < sums.most["one-vs-all"]
    assert len(gaps) == 3 and gaps["largest gap"].max() < 1e-12
    assert recall.unweighted[8] < 0.2 and recall.weighted[8] > 0.8
    assert result.holds == [True] * 3


def test_age(experiment):
    result = experiment("age")
    mae = result.tables[0].pivot(columns="loss", values="mae")
    harm = mae.loc["with outliers"] / mae.loc["true"]
    assert harm.absolute < 1.15 and harm.squared > 1.5
    assert result.holds == [True, True] and "diabetes" in result.data


def test_house_prices(experiment):
    result = experiment("house_prices")
    (table,) = result.tables
    assert list(table.parameters[1:3]) == [5 + 3 + 4, 12 + 3 + 4]
    assert (table.r2 > 0.3).all()
    assert result.holds == [True, False]  # diabetes is close to linear


def test_manual_vs_autodiff(experiment):
    result = experiment("manual_vs_autodiff")
    errors, differences, _, trainings = result.tables
    assert errors.float64.max() < 1e-13 < errors.float32.max() < 1e-5
    assert 1e-6 <= differences.central.idxmin() <= 1e-4
    # The error of a forward difference goes as h, and that of a central one as h².
    assert list(differences.iloc[-2] / differences.iloc[-3]) == pytest.approx([10, 100], rel=0.05)
    assert trainings["largest gap"]["by hand"] < 1e-10
    assert result.holds[:2] == [True, True] and result.holds[3]


def test_computation_graph(experiment):
    result = experiment("computation_graph")
    product, neuron = result.tables
    assert product.value["J"] == 33
    assert dict(product.derivative) == {"a": 3, "b": 6, "c": 9, "u": 3, "v": 3, "J": 1}
    dz = 1 / (1 + np.exp(0.4)) - 1
    assert list(neuron.derivative[["w1", "w2", "b"]]) == pytest.approx([2 * dz, -dz, dz])
    assert result.holds == [True, True]


def test_vectorisation(experiment):
    result = experiment("vectorisation")
    for table in result.tables:
        assert list(table.index) == ["loops", "NumPy", "jit"]
        assert table["gap from NumPy"].max() < 1e-12
    assert result.holds[::2] == [True, True]


def test_flower(experiment):
    result = experiment("flower")
    assert dict(result.tables[0].accuracy) == pytest.approx({0: 0.47, 4: 0.905}, abs=0.006)
    assert result.holds == [True]


def test_activations(experiment):
    result = experiment("activations")
    sizes, collapsed = result.tables
    assert (sizes.sigmoid.iloc[1:].pct_change().dropna() > 2).all()  # σ′ is at most a quarter
    assert (sizes.max() / sizes.min()).drop("sigmoid").max() < 5
    np.testing.assert_allclose(collapsed["multiplied out"], collapsed["logistic"], atol=1e-4)
    assert result.holds == [True, True]


def test_initialisation(experiment):
    result = experiment("initialisation")
    symmetry, scale = result.tables
    assert list(symmetry["distinct units"]) == [1, 1, 4]
    assert scale.signal["small (0.01)"] < 1e-5 and scale.saturated["large (1)"] > 0.5
    assert scale.accuracy["Xavier"] > 0.9 > scale.accuracy.drop("Xavier").max()
    assert result.holds == [True, True, False]


def test_losses(experiment):
    result = experiment("losses")
    shapes, descents = result.tables
    assert shapes["not convex"]["cross-entropy"] == 0 and shapes["not convex"]["squared"] > 0.5
    assert (descents.steps["cross-entropy"] < 400).all() and descents.steps["squared"].isna().all()
    assert result.holds == [True, True]


def test_scale(experiment):
    result = experiment("scale")
    few, many = (result.tables[1].iloc[row] for row in (0, -1))
    assert many.large < many.small < min(few.large, few.small)
    assert result.holds == [True, True]


def test_hyperparameters(experiment):
    result = experiment("hyperparameters")
    trials, effects, tuned = result.tables
    assert len(trials.groupby(["rate", "depth", "activation"])) >= 24  # a few may diverge
    assert effects.ratio["rate"] > 3 and effects.ratio["iterations"] > 2
    assert tuned.tanh[3] < tuned.sigmoid[3]
    assert result.holds[0] and result.holds[2]


def test_regularisation(experiment):
    result = experiment("regularisation")
    table = result.tables[0]
    assert table.training_loss["none"] < 0.05 and table.last_loss["none"] > 1
    assert (table.last_loss.drop("none") < 0.5).all() and table.accuracy.idxmin() == "none"
    assert result.holds == [True] * 3


def test_batch_norm(experiment):
    result = experiment("batch_norm")
    gradients, _, rates = result.tables
    assert gradients.ratio["plain"] > 1e5 and 0.5 < gradients.ratio["batch norm"] < 2
    assert rates.highest["batch norm"] > 2 * rates.highest["plain"]
    assert result.holds == [True] * 2


def test_optimizers(experiment):
    result = experiment("optimizers")
    (table,) = result.tables
    assert table.steps.idxmax() == table.zigzag.idxmax() == "gradient descent"
    assert table.steps.max() < 600
    assert result.holds == [True, False, True]


def test_vanishing_through_time(experiment):
    result = experiment("vanishing_through_time")
    assert result.tables[0].ratio.idxmax() == "LSTM, forget bias 5"
    assert result.holds == [True, True, False]


def test_residual_depth(experiment):
    result = experiment("residual_depth")
    assert result.tables[0].validation_accuracy["residual"].min() > 0.9
    assert result.holds == [True, True]


def test_tiny_transformer(experiment):
    result = experiment("tiny_transformer")
    cost = result.tables[0].cost
    assert cost.manual == pytest.approx(cost.autodiff, rel=1e-4)
    assert result.holds == [True, True]


def test_image_models(experiment):
    result = experiment("image_models")
    assert len(result.tables[0]) == 3 and (result.tables[0].accuracy > 0.9).all()
    assert result.holds == [False, False]  # digits are too easy to tell them apart


def test_on_photos_convolutions_beat_dense_layers(real_data, experiment):
    accuracy = experiment("image_models", "--data", real_data).tables[0].accuracy
    assert accuracy["convolutions"] > accuracy["dense, on pixels"] + 0.05


def test_kernels(real_data, experiment):
    result = experiment("kernels", "--data", real_data)
    assert all(table.slopes["trained"] > table.slopes["start"] for table in result.tables)
    assert result.holds == [t.slopes["trained"] > 1.5 * t.slopes["start"] for t in result.tables]


def test_what_layers_learn(experiment):
    result = experiment("what_layers_learn")
    purity = result.tables[0].purity
    assert (purity > 0.5).all()  # pictures drawn at random would give about 0.2
    assert result.holds == [False, purity[3] > purity[1] + 0.05]
