"""Milliseconds for one Adam step of an LSTM and of a transformer: manual, jax.grad and PyTorch.

    scripts/run --group benchmark scripts/benchmark layers

Each model predicts the next of 64 tokens, for 16 sequences of 64 steps, in float32. The contestants
take turns, and each time is that of the best round, without compilation.
"""

import argparse
import time
from collections.abc import Callable

import jax
import numpy as np
import optax

import zoo
from benchmarks.common import print_header, print_row
from zoo import layers

VOCABULARY, BATCH, LENGTH, WIDTH, HEADS, BLOCKS = 64, 16, 64, 128, 4, 2
X, Y = np.random.default_rng(0).integers(VOCABULARY, size=(2, BATCH, LENGTH))

Step = Callable[[], object]


def zoo_step(name: str, gradients: str) -> Step:
    blocks = [layers.transformer_block(WIDTH, HEADS, causal=True)] * BLOCKS
    transformer = [layers.positions(LENGTH, WIDTH), *blocks, layers.layer_norm(WIDTH)]
    body = [layers.lstm(WIDTH, WIDTH)] if name == "LSTM" else transformer
    model = layers.chain(
        layers.embedding(VOCABULARY, WIDTH), *body, layers.dense(WIDTH, VOCABULARY)
    )
    task, optimizer, key = zoo.as_task(model), optax.adam(1e-3), jax.random.key(0)

    def loss(params: list, batch: tuple, key: jax.Array, h: dict) -> jax.Array:
        logits, _ = model.forward(params, batch[0], key)
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch[1]).mean()

    cost_and_gradients = task.gradients if gradients == "manual" else jax.value_and_grad(loss)

    @jax.jit
    def update(params: list, state: optax.OptState, batch: tuple) -> tuple:
        cost, dparams = cost_and_gradients(params, batch, key, {})
        updates, state = optimizer.update(dparams, state)
        return cost, optax.apply_updates(params, updates), state

    params = model.init(key)
    arguments = params, optimizer.init(params), jax.device_put((X, Y))
    return lambda: jax.block_until_ready(update(*arguments))


def pytorch_step(name: str) -> Step:
    import torch
    from torch import nn

    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    block = nn.TransformerEncoderLayer(
        WIDTH, HEADS, 4 * WIDTH, dropout=0, activation="gelu", batch_first=True, norm_first=True
    )
    embed, positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LENGTH, WIDTH)
    lstm, head = nn.LSTM(WIDTH, WIDTH, batch_first=True), nn.Linear(WIDTH, VOCABULARY)
    blocks = nn.TransformerEncoder(block, BLOCKS, nn.LayerNorm(WIDTH), enable_nested_tensor=False)
    # Adam skips the parameters that the chosen model does not use.
    modules = nn.ModuleList([embed, positions, lstm, blocks, head]).to(device)
    optimizer = torch.optim.Adam(modules.parameters(), 1e-3, fused=True)
    x, y = torch.tensor(X, device=device), torch.tensor(Y, device=device)
    mask = nn.Transformer.generate_square_subsequent_mask(LENGTH, device)

    def step() -> float:
        optimizer.zero_grad()
        if name == "LSTM":
            features, _ = lstm(embed(x))
        else:
            features = blocks(embed(x) + positions.weight, mask, is_causal=True)
        loss = nn.functional.cross_entropy(head(features).flatten(0, 1), y.flatten())
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def milliseconds(step: Step) -> float:
    step()  # the previous contestant has displaced this one's threads and caches
    began = time.perf_counter()
    step()
    return 1000 * (time.perf_counter() - began)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rounds", type=int, default=25, help="the best round is reported")


def run(args: argparse.Namespace) -> None:
    print_header("Model", "zoo, manual", "jax.grad", "PyTorch", "manual / jax.grad")
    for name in ("LSTM", "Transformer"):
        steps = zoo_step(name, "manual"), zoo_step(name, "autodiff"), pytorch_step(name)
        best = np.min([list(map(milliseconds, steps)) for _ in range(args.rounds)], axis=0)
        print_row(name, *(f"{each:.1f}" for each in best), f"{best[0] / best[1]:.2f}")
