import jax
import numpy as np
import pytest

from zoo.playground import training
from zoo.playground.network import ACTIVATION_MISTAKES, DENSE_MISTAKES, OPTIMIZERS
from zoo.playground.points import load_points
from zoo.playground.settings import CHOICES, Settings

pytestmark = pytest.mark.slow


def start(**settings):
    settings = Settings(**settings)
    return training.start(settings, load_points(settings.data))


def change(run, **settings):
    return run._replace(settings=run.settings._replace(**settings))


def snapshot(run):
    return training.take_snapshot(run, run.points.train[0][None])


@pytest.fixture
def compilations():
    events = []

    def listen(event, seconds, **details):
        if "/compile/" in event:
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_new_learning_rate_takes_effect_and_compiles_nothing(optimizer, compilations):
    run = training.advance(start(hidden=(3,), optimizer=optimizer), 1)
    before = snapshot(run).matrices[0]["weight"]
    assert compilations
    compilations.clear()
    moves = []
    for learning_rate in CHOICES["learning_rate"]:
        after = snapshot(training.advance(change(run, learning_rate=learning_rate), 1))
        moves.append(np.linalg.norm(after.matrices[0]["weight"] - before) / learning_rate)
    assert not compilations
    np.testing.assert_allclose(moves, moves[-1], rtol=0.05)


@pytest.mark.parametrize("data", ["spiral", "xor", "circles"])
def test_the_default_network_learns(data):
    _, (_, test_accuracy) = snapshot(training.advance(start(data=data), 1000)).scores
    assert test_accuracy > 0.95


@pytest.mark.parametrize("mistake", ["none", *ACTIVATION_MISTAKES, *DENSE_MISTAKES])
def test_a_mistake_shows_in_the_gradients_the_training_and_the_check(mistake):
    correct = training.advance(start(), 20)
    run = change(correct, mistake=mistake)
    first = snapshot(run).matrices[0]
    agree = np.allclose(first["manual"], first["autodiff"], rtol=1e-9, atol=1e-14)
    losses = [snapshot(training.advance(each, 20)).scores[0][0] for each in (run, correct)]
    assert agree == (losses[0] == losses[1]) == (mistake == "none")

    zeros = run._replace(state=jax.tree.map(np.zeros_like, run.state))
    messages = [finding.message for finding in training.check_gradients(zeros).findings]
    assert len(messages) == (mistake != "none")
    blamed = "the last dense layer" if mistake in DENSE_MISTAKES else "the last tanh layer"
    assert all(blamed in message for message in messages)


def test_the_script_repeats_a_run_that_changed_on_the_way(capsys):
    run = training.advance(start(data="spiral", hidden=(3,), optimizer="momentum", seed=4), 30)
    run = training.advance(training.advance(change(run, learning_rate=3), 20), 5)
    run = training.advance(change(run, mistake="forget the activation's derivative"), 10)
    assert [steps for _, _, steps in run.phases] == [30, 25, 10]

    names = {"__name__": "__main__"}
    exec(training.as_script(change(run, mistake="none")), names)
    jax.tree.map(np.testing.assert_array_equal, names["state"], run.state)
    (train, _), (test, _) = snapshot(run).scores
    assert capsys.readouterr().out == f"Training loss {train:.4f}\nTest loss {test:.4f}\n"


def test_rounding_alone_does_not_set_the_gradients_apart():
    pytest.importorskip("bokeh")
    from zoo.playground.plots import GradientPlot, NetworkPlot

    plot = GradientPlot(NetworkPlot().figure.x_range)
    # With balanced classes and all weights 0, the true gradient is 0.
    plot.draw(snapshot(start(data="circles", hidden=(3,), init="zeros", activation="sigmoid")))
    assert plot.bars.data["gap"] == ["0% off"] * 2
