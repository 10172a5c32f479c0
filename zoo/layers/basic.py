"""Dense layers, activations, dropout, embeddings and reshaping."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from zoo.errors import InputError, unknown
from zoo.layers.activations import ACTIVATIONS, Activation
from zoo.layers.base import Key, Layer, Params, Tensor, check_shape, no_params, normal, sum_like

Tokens = Int[Array, "..."]
Kept = Bool[Array, "..."] | None


def dense(
    inputs: int, outputs: int, *, bias: bool = True, std: float | None = None, columns: bool = False
) -> Layer:
    """A fully connected layer on the last axis: y = x·W + b.

    Args:
        inputs: The number of input features.
        outputs: The number of output features.
        bias: Whether to add `b`.
        std: The standard deviation of the initial weights. The default is 1 / √inputs.
        columns: If True, examples are columns and every array is transposed, as in `zoo.nn`.

    Returns:
        A layer with the parameters `W`, of shape (inputs, outputs), and `b`.

    Examples:
        >>> params = {"W": np.array([[1.0], [2.0]]), "b": np.array([0.5])}
        >>> layers.dense(2, 1).forward(params, np.array([[3.0, 4.0]]), None)[0].tolist()
        [[11.5]]
    """

    def dot(a: Tensor, b: Tensor) -> Tensor:
        """With columns, each product is in reverse order, because (A·B)ᵀ = Bᵀ·Aᵀ."""
        return b @ a if columns else a @ b

    def init(key: PRNGKeyArray) -> Params:
        W = normal(key, (inputs, outputs), inputs**-0.5 if std is None else std)
        W, b = (W.T, jnp.zeros((outputs, 1))) if columns else (W, jnp.zeros(outputs))
        return {"W": W, "b": b} if bias else {"W": W}

    def forward(params: Params, x: Tensor, key: Key) -> tuple[Tensor, Tensor]:
        check_shape("dense", x, *((inputs, "examples") if columns else ("examples", inputs)))
        y = dot(x, params["W"])
        return y + jnp.broadcast_to(params["b"], y.shape) if bias else y, x

    def backward(params: Params, x: Tensor, dy: Tensor) -> tuple[Params, Tensor]:
        dparams = {"W": dot(rows(x).T, rows(dy))}
        if bias:
            dparams["b"] = sum_like(params["b"], dy)
        return dparams, dot(dy, params["W"].T)

    return Layer(init, forward, backward, "dense")


def activation(name: str | Activation) -> Layer:
    """An element-wise function: y = g(x), and so dx = dy * g′(x).

    Args:
        name: A name in [`ACTIVATIONS`][zoo.nn.ACTIVATIONS], such as `"relu"`, `"tanh"` or
            `"gelu"`, or your own [`Activation`][zoo.nn.Activation].

    Returns:
        A layer without parameters.

    Examples:
        >>> layers.activation("relu").forward({}, np.array([[-1.0, 2.0]]), None)[0].tolist()
        [[0.0, 2.0]]
    """
    if not isinstance(name, Activation) and name not in ACTIVATIONS:
        raise unknown("activation", name, ACTIVATIONS)
    unit = ACTIVATIONS[name] if isinstance(name, str) else name
    return Layer(
        no_params,
        forward=lambda params, x, key: (unit.g(x), x),
        backward=lambda params, x, dy: ({}, dy * unit.g_prime(x)),
        name=name if isinstance(name, str) else "activation",
    )


def dropout(rate: float) -> Layer:
    """Zeroes values at random in training mode, and scales up the rest to preserve the mean.

    Args:
        rate: The probability of dropping a value.

    Returns:
        A layer without parameters. It does nothing in inference mode, when `key` is None.

    Examples:
        >>> y, _ = layers.dropout(0.5).forward({}, np.ones((10, 10)), jax.random.key(0))
        >>> np.unique(y).tolist()
        [0.0, 2.0]
    """
    if not 0 <= rate < 1:
        raise InputError(f"Dropout must be at least 0 and below 1, not {rate}.")

    def dropped(values: Tensor, kept: Kept) -> Tensor:
        return values if kept is None else kept * values / (1 - rate)

    def forward(params: Params, x: Tensor, key: Key) -> tuple[Tensor, Kept]:
        # A float32 probability gives the same mask in either precision.
        kept = None if key is None else jax.random.bernoulli(key, np.float32(1 - rate), x.shape)
        return dropped(x, kept), kept

    return Layer(no_params, forward, lambda params, kept, dy: ({}, dropped(dy, kept)), "dropout")


def embedding(vocabulary: int, width: int) -> Layer:
    """Looks up a learned vector for each integer token.

    Args:
        vocabulary: The number of tokens. A token outside `range(vocabulary)` gives NaN.
        width: The length of each vector.

    Returns:
        A layer with the parameter `table`, of shape (vocabulary, width). Its `dx` is None.

    Examples:
        >>> embed = layers.embedding(10, 4)
        >>> embed.forward(embed.init(jax.random.key(0)), np.array([[3, 3, 7]]), None)[0].shape
        (1, 3, 4)
    """

    def init(key: PRNGKeyArray) -> Params:
        return {"table": normal(key, (vocabulary, width), width**-0.5)}

    def forward(params: Params, tokens: Tokens, key: Key) -> tuple[Tensor, Tokens]:
        if not jnp.issubdtype(tokens.dtype, jnp.integer):
            raise InputError(f"embedding needs integer tokens, not {tokens.dtype}.")
        vectors = jnp.take(params["table"], tokens, axis=0)
        return jnp.where(tokens[..., None] < 0, jnp.nan, vectors), tokens

    def backward(params: Params, tokens: Tokens, dy: Tensor) -> tuple[Params, None]:
        # A token that occurs several times receives the sum of its gradients.
        rows = jnp.zeros((vocabulary, width), dy.dtype).at[tokens]
        return {"table": rows.add(dy, wrap_negative_indices=False)}, None

    return Layer(init, forward, backward, "embedding")


def reshape(*shape: int) -> Layer:
    """Reshapes each example. `reshape(-1)` flattens images for a dense layer.

    Args:
        *shape: The new shape of one example. One size may be -1.

    Returns:
        A layer without parameters.

    Examples:
        >>> layers.reshape(-1).forward({}, np.ones((5, 4, 4, 2)), None)[0].shape
        (5, 32)
    """
    return Layer(
        no_params,
        forward=lambda params, x, key: (x.reshape(x.shape[0], *shape), x),
        backward=lambda params, x, dy: ({}, dy.reshape(x.shape)),
        name="reshape",
    )


def rows(values: Tensor) -> Tensor:
    """Merges the leading axes, so that each time step or pixel counts as an example."""
    return values if values.ndim == 2 else values.reshape(-1, values.shape[-1])
