"""What a JAX user writes first: jax.vmap over a jitted scan of an optax step."""

import jax
import jax.numpy as jnp
import optax

from benchmarks.speed.workloads import Job, Trainer

jax.config.update("jax_default_matmul_precision", "highest")


def cost(layers, x, y):
    for W, b in layers[:-1]:
        x = jax.nn.relu(x @ W + b)
    z = x @ layers[-1][0] + layers[-1][1]
    loss = optax.sigmoid_binary_cross_entropy if z.shape[1] == 1 else optax.softmax_cross_entropy
    return loss(z, y).mean()


def train_one(lr, layers, x, y, batches, steps):
    optimizer = optax.sgd(lr) if batches is None else optax.adam(lr)

    def step(carry, rows):
        layers, state = carry
        batch = (x, y) if rows is None else (x[rows], y[rows])
        value, gradients = jax.value_and_grad(cost)(layers, *batch)
        updates, state = optimizer.update(gradients, state)
        return (optax.apply_updates(layers, updates), state), value

    rows = None if batches is None else batches[:steps]
    (layers, _), costs = jax.lax.scan(step, (layers, optimizer.init(layers)), rows, steps)
    return layers, costs


def trainer(job: Job) -> Trainer:
    start = [(W.T, b[:, 0]) for W, b in job.start]
    arguments = jax.tree.map(jnp.asarray, (job.learning_rates, start, job.x, job.y, job.batches))
    train_all = jax.jit(jax.vmap(train_one, (0, None, None, None, None, None)), static_argnums=5)

    def train(steps: int):
        layers, _ = jax.device_get(train_all(*arguments, steps))
        trials = range(len(job.learning_rates))
        return lambda: [[(W[trial].T, b[trial][:, None]) for W, b in layers] for trial in trials]

    return train
