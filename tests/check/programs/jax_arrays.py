import jax
import jax.numpy as jnp

keys = jax.random.split(jax.random.key(0), 3)
X, W1, W2 = (jax.random.normal(k, s) for k, s in zip(keys, ((8, 3), (3, 4), (4, 1))))


@jax.jit
def step(W1, W2):
    h = jax.nn.sigmoid(X @ W1)
    residual = h @ W2 - X[:, :1]
    dh = residual @ W2.T * h * (1 - h)
    return W1 - 0.1 * X.T @ dh, W2 - 0.1 * h.T @ residual, jnp.sum(residual**2) / 2


for _ in range(1000):
    W1, W2, loss = step(W1, W2)
