"""Backpropagation through time, and the RNN, GRU and LSTM cells.

`recurrent` owns the loop and the product u = h·W + b of the previous output. A dense layer before
it multiplies the inputs of all steps at once. That leaves only the gates to each cell.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax.nn import sigmoid

from zoo.layers.base import Cache, Key, Layer, Params, Tensor, Tree, check_shape, no_params
from zoo.layers.basic import dense
from zoo.layers.combinators import chain, init_each, total

Tensors = tuple[Tensor, ...]


def recurrent(cell: Layer, hidden: int, *, gates: int = 1, states: int = 1) -> Layer:
    """Scans a cell over the time axis, starting from a state of zeros.

    Args:
        cell: A layer from `(x, u, *state)` to the new state, a tuple. `x` is one step's input. The
            state's first array is the output `h`, and `u` is a dense layer of the previous `h`.
            The cell may have parameters of its own, which all steps share.
        hidden: The width of each array in the state.
        gates: The width of `u`, as a multiple of `hidden`.
        states: The number of arrays in the state.

    Returns:
        A layer from (examples, time, features) to (examples, time, hidden). Its parameters are a
        list of the dense layer's and the cell's.

    Examples:
        >>> as_state = layers.branches(layers.activation("tanh"), merge=layers.chain())
        >>> cell = layers.chain(layers.add(), as_state)  # h ← tanh(x + u + h)
        >>> zoo.compare_gradients(layers.recurrent(cell, 4), np.ones((2, 3, 4))).verdict
        'correct'
    """
    feedback = dense(hidden, gates * hidden)

    def forward(params: Params, xs: Tensor, key: Key) -> tuple[Tensor, Cache]:
        def step(state: Tensors, inputs: Tree) -> tuple[Tensors, Tree]:
            x, key = inputs
            u, feedback_cache = feedback.forward(params[0], state[0], key)
            state, cell_cache = cell.forward(params[1], (x, u, *state), key)
            return tuple(state), (state[0], [feedback_cache, cell_cache])

        check_shape("A recurrent layer", xs, "examples", "time", "features")
        zeros = jnp.zeros((len(xs), hidden), jnp.result_type(xs, *jax.tree.leaves(params)))
        keys = None if key is None else jax.random.split(key, xs.shape[1])
        _, (hs, caches) = jax.lax.scan(step, (zeros,) * states, (xs.swapaxes(0, 1), keys))
        return hs.swapaxes(0, 1), caches

    def backward(params: Params, caches: Cache, dys: Tensor) -> tuple[Params, Tensor]:
        def step(carry: Tree, inputs: Tree) -> tuple[Tree, Tensors]:
            (dcell, dh, *dstate), ([feedback_cache, cell_cache], dy) = carry, inputs
            dstep, (dx, du, dh, *dstate) = cell.backward(params[1], cell_cache, (dh + dy, *dstate))
            _, dh_through_u = feedback.backward(params[0], feedback_cache, du)
            return (total(dcell, dstep), dh + dh_through_u, *dstate), (dx, du)

        zeros_like = partial(jnp.zeros_like, dtype=jnp.result_type(dys, caches[0]))
        start = jax.tree.map(zeros_like, (params[1], *[dys[:, 0]] * states))
        steps = caches, dys.swapaxes(0, 1)
        (dcell, *_), (dxs, dus) = jax.lax.scan(step, start, steps, reverse=True)
        # One large product after the loop is faster than a small one in each step.
        dfeedback, _ = feedback.backward(params[0], caches[0], dus)
        return [dfeedback, dcell], dxs.swapaxes(0, 1)

    return Layer(init_each((feedback, cell)), forward, backward, "recurrent")


def rnn(inputs: int, hidden: int) -> Layer:
    """A simple recurrent layer, with a tanh activation.

    Args:
        inputs: The number of input features.
        hidden: The width of the state.

    Returns:
        A layer from (examples, time, inputs) to (examples, time, hidden).

    Examples:
        >>> model = layers.rnn(3, 8)
        >>> model.forward(model.init(jax.random.key(0)), np.ones((2, 5, 3)), None)[0].shape
        (2, 5, 8)
    """

    def forward(params: Params, step: Tensors, key: Key) -> tuple[Tensors, Tensor]:
        x, u, _ = step
        h = jnp.tanh(x + u)
        return (h,), h

    def backward(params: Params, h: Tensor, dstate: Tensors) -> tuple[Params, Tensors]:
        dz = dstate[0] * (1 - h**2)
        return {}, (dz, dz, jnp.zeros_like(h))

    cell = Layer(no_params, forward, backward, "rnn_cell")
    return chain(dense(inputs, hidden), recurrent(cell, hidden), name="rnn")


def gru(inputs: int, hidden: int) -> Layer:
    """A gated recurrent unit, with a reset gate r, an update gate z and a candidate n.

    Args:
        inputs: The number of input features.
        hidden: The width of the state.

    Returns:
        A layer from (examples, time, inputs) to (examples, time, hidden).

    Examples:
        >>> model = layers.gru(3, 8)
        >>> model.forward(model.init(jax.random.key(0)), np.ones((2, 5, 3)), None)[0].shape
        (2, 5, 8)
    """

    def forward(params: Params, step: Tensors, key: Key) -> tuple[Tensors, Cache]:
        x, u, h = step
        (xr, xz, xn), (ur, uz, un) = jnp.split(x, 3, axis=-1), jnp.split(u, 3, axis=-1)
        r, z = sigmoid(xr + ur), sigmoid(xz + uz)
        n = jnp.tanh(xn + r * un)
        return ((1 - z) * n + z * h,), (r, z, n, un, h)

    def backward(params: Params, cache: Cache, dstate: Tensors) -> tuple[Params, Tensors]:
        (r, z, n, un, h), (dh,) = cache, dstate
        dxn = dh * (1 - z) * (1 - n**2)
        dxz = dh * (h - n) * z * (1 - z)
        dxr = dxn * un * r * (1 - r)
        return {}, (jnp.hstack([dxr, dxz, dxn]), jnp.hstack([dxr, dxz, dxn * r]), dh * z)

    cell = Layer(no_params, forward, backward, "gru_cell")
    return chain(dense(inputs, 3 * hidden), recurrent(cell, hidden, gates=3), name="gru")


def lstm(inputs: int, hidden: int, *, forget_bias: float = 1.0) -> Layer:
    """A long short-term memory, with input, forget and output gates i, f, o and a candidate g.

    Args:
        inputs: The number of input features.
        hidden: The width of the output h and of the memory c.
        forget_bias: A constant that is added to the forget gate's input. An untrained layer keeps
            about σ(`forget_bias`) of its memory, and of its gradient, at each step.

    Returns:
        A layer from (examples, time, inputs) to (examples, time, hidden).

    Examples:
        >>> model = layers.lstm(3, 8)
        >>> model.forward(model.init(jax.random.key(0)), np.ones((2, 5, 3)), None)[0].shape
        (2, 5, 8)
    """

    def forward(params: Params, step: Tensors, key: Key) -> tuple[Tensors, Cache]:
        x, u, _, previous_c = step
        zi, zf, zg, zo = jnp.split(x + u, 4, axis=-1)
        i, f, g, o = sigmoid(zi), sigmoid(zf + forget_bias), jnp.tanh(zg), sigmoid(zo)
        c = f * previous_c + i * g
        tanh_c = jnp.tanh(c)
        return (o * tanh_c, c), (i, f, g, o, previous_c, tanh_c)

    def backward(params: Params, cache: Cache, dstate: Tensors) -> tuple[Params, Tensors]:
        (i, f, g, o, previous_c, tanh_c), (dh, dc) = cache, dstate
        dc = dc + dh * o * (1 - tanh_c**2)
        dzi = dc * g * i * (1 - i)
        dzf = dc * previous_c * f * (1 - f)
        dzg = dc * i * (1 - g**2)
        dzo = dh * tanh_c * o * (1 - o)
        dz = jnp.hstack([dzi, dzf, dzg, dzo])
        return {}, (dz, dz, jnp.zeros_like(dh), dc * f)

    cell = Layer(no_params, forward, backward, "lstm_cell")
    return chain(dense(inputs, 4 * hidden), recurrent(cell, hidden, gates=4, states=2), name="lstm")
