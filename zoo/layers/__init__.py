"""Layers that compose, each with its hand-derived backward pass next to its forward pass.

Examples are along the first axis, time along the second, and features along the last. No
`backward` uses autodiff, and every function works under `jax.jit` and `jax.vmap`.

Examples:
    >>> model = layers.chain(layers.lstm(3, 8), layers.last_step(), layers.dense(8, 1))
    >>> params, x = model.init(jax.random.key(0)), np.ones((4, 10, 3))
    >>> y, cache = model.forward(params, x, None)
    >>> manual, dx = model.backward(params, cache, 2 * y)
    >>> autodiff = jax.grad(lambda p: jnp.sum(model.forward(p, x, None)[0] ** 2))(params)
    >>> np.allclose(manual[0][0]["W"], autodiff[0][0]["W"], atol=1e-4)
    True
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
