"""Looking categories up gives what multiplying their one-hot inputs gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import zoo
from zoo import nn
from zoo.data import fit_inputs
from zoo.model.predictor import batch_expansion, numerics
from zoo.nn.lookup import Lookup

pytestmark = pytest.mark.filterwarnings("ignore::zoo.ZooWarning")


def table(m, shops):
    random = np.random.default_rng(0)
    names = {"shop": shops, "colour": 3, "street": 300}
    frame = pd.DataFrame(
        {n: [f"v{i % k}" for i in random.permutation(m)] for n, k in names.items()}
    )
    frame.insert(1, "size", random.normal(size=m))
    return frame.assign(y=frame["size"] + frame["shop"].str.len())


@pytest.mark.parametrize("batch_norm", [False, True])
def test_the_cost_and_both_gradients_equal_those_of_one_hot_inputs(batch_norm):
    inputs, x = fit_inputs(zoo.read(table(1000, 280), target="y"), scale=True)
    x = x[:40].copy()
    x[:3, 0], x[3:6] = -1, x[6]  # unseen values, and repeated ones
    random, net = np.random.default_rng(0), nn.deep((inputs.width, 4, 1), batch_norm=batch_norm)
    Y, centre = random.uniform(size=(1, 40)), random.normal(size=(inputs.width, 1))
    lookup = batch_expansion(inputs, "float64")
    assert isinstance(lookup, Lookup) and len(lookup.dense_rows) == 4

    @jax.jit
    def both(params, expand):
        X = expand(jnp.asarray(x)) - centre
        return [f(params, net, X, Y) for f in (nn.cost_and_gradients, jax.value_and_grad(nn.cost))]

    with numerics("float64"):
        params = nn.init(net, 0, dtype="float64")
        expected = both(params, inputs.expansion("float64"))
        for pair in zip(*map(jax.tree.leaves, (both(params, lookup), expected)), strict=True):
            np.testing.assert_allclose(*pair, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{}, {"gradients": "manual"}, {"hidden": 32}, {"hidden": 32, "batch_size": 1500, "lr": 0.01}],
)
def test_a_trained_model_predicts_as_its_dense_network_does(options):
    frame = table(1500, 300)
    model = zoo.train(frame, target="y", **options).model
    frame.loc[0, "shop"] = "never seen"
    outputs = model.export().call(model.encode(frame))
    np.testing.assert_allclose(model.predict(frame), model.target.decode(outputs), atol=1e-4)
    assert model.evaluate(frame)["r2"] > 0.9


def test_the_work_for_a_batch_does_not_grow_with_the_number_of_values():
    def values_computed(shops):
        inputs, x = fit_inputs(zoo.read(table(3 * shops, shops), target="y"), scale=True)
        W = jax.ShapeDtypeStruct((64, inputs.width), np.float32)
        product = jax.make_jaxpr(lambda W, expand, x: W @ expand(x))
        equations = product(W, batch_expansion(inputs, "float32"), x[:256]).eqns
        return sum(result.aval.size for equation in equations for result in equation.outvars)

    assert values_computed(4000) == values_computed(400)
