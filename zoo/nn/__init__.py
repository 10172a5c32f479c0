"""Neural networks as pure functions of `(params, net, X, …)`.

Examples are columns, as in the equations: `X` has shape `(inputs, m)` for `m` examples, and `Y` has
shape `(outputs, m)`.

Examples:
    >>> net = nn.two_layer(inputs=2, hidden=4, activation="tanh")
    >>> params = nn.init(net, jax.random.key(0))
    >>> X, Y = np.ones((2, 5)), np.ones((1, 5))
    >>> J, manual = nn.cost_and_gradients(params, net, X, Y)
    >>> autodiff = jax.grad(nn.cost)(params, net, X, Y)
    >>> np.allclose(manual["W1"], autodiff["W1"], atol=1e-3)
    True
"""

from zoo.nn import stack
from zoo.nn.activations import ACTIVATIONS, Activation
from zoo.nn.architecture import Architecture, Convolutions, Params, Wiring
from zoo.nn.backprop import Derivatives, backward
from zoo.nn.description import Description, describe
from zoo.nn.heads import LOSSES, OUTPUTS
from zoo.nn.initialization import INITS, init
from zoo.nn.models import (
    age,
    architecture_of,
    convolutional,
    deep,
    logistic,
    one_vs_all,
    softmax,
    two_layer,
    wired,
)
from zoo.nn.network import cost, cost_and_gradients, forward, predict
from zoo.nn.propagation import Cache, mean_loss, penalty

__all__ = [
    "ACTIVATIONS",
    "INITS",
    "LOSSES",
    "OUTPUTS",
    "Activation",
    "Architecture",
    "Cache",
    "Convolutions",
    "Derivatives",
    "Description",
    "Params",
    "Wiring",
    "age",
    "architecture_of",
    "backward",
    "convolutional",
    "cost",
    "cost_and_gradients",
    "deep",
    "describe",
    "forward",
    "init",
    "logistic",
    "mean_loss",
    "one_vs_all",
    "penalty",
    "predict",
    "softmax",
    "stack",
    "two_layer",
    "wired",
]
