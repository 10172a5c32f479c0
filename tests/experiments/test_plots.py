"""What the experiments draw with."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import zoo
from zoo import nn, plots
from zoo.plots.style import LINES


def test_pictures_keep_their_order_and_zero_is_grey():
    _, ax = plots.figure()
    weights = np.stack([np.full((2, 2), value) for value in (-3.0, 0.0, 0.1)])
    plots.pictures(ax, weights, columns=2, signed=True)
    sheet = ax.images[0].get_array()[..., 0]
    assert (sheet[0, 0], sheet[0, 3], sheet[3, 0]) == (0, 0.5, 1)


def test_a_short_log_axis_is_labelled_between_powers_of_ten():
    figure, ax = plots.figure()
    plots.log_scale(ax, "y")
    for top, labelled in [(9, True), (9000, False)]:
        ax.set_ylim(0.15, top)
        figure.draw_without_rendering()
        assert ("0.5" in [label.get_text() for label in ax.get_yticklabels(minor=True)]) == labelled


def test_a_wired_network_is_drawn_with_its_own_edges_and_has_no_boundary():
    wire = {"petal": ["petal length (cm)", "petal width (cm)"], "sepal": ["sepal width (cm)"]}
    model = zoo.train("iris", wire=wire, steps=1).model
    _, ax = plots.figure()
    plots.network(ax, model)
    assert len(ax.lines) == 3 + 2 * 3
    with pytest.raises(zoo.InputError, match="two numbers"):
        plots.decision_boundary(ax, model, zoo.read("iris"))


def test_a_number_is_the_scale_of_the_starting_weights():
    net = nn.deep([3, 4, 2])
    small, large = nn.init(net, 0, "small"), nn.init(net, 0, 2.0)
    np.testing.assert_allclose(large["W2"], 200 * np.asarray(small["W2"]), rtol=1e-6)


def test_a_trial_that_diverged_at_once_is_left_out_of_the_curves():
    def loss(w, batch, key, h):
        return (w - 1) ** 2 * jnp.log(h["scale"])  # NaN from the start for a negative scale

    task = zoo.Task(lambda key, h: jnp.zeros(()), loss, lambda h: optax.sgd(0.1))
    scales = [-1.0, *np.linspace(2, 3, len(LINES) + 1).tolist()]
    figure = zoo.sweep_task(task, None, {"scale": scales}, steps=20).plot_curves()
    assert len(figure.axes[0].collections[0].get_segments()) == 1
