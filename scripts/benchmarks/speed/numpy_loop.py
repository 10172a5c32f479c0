"""A NumPy loop: one trial after another, with hand-written backpropagation."""

import numpy as np

from benchmarks.speed.workloads import Job, Layers, Trainer


def trainer(job: Job) -> Trainer:
    X, Y = np.ascontiguousarray(job.x.T), job.y.T

    def train_one(lr: float, steps: int) -> Layers:
        layers = [(W.copy(), b.copy()) for W, b in job.start]
        params = [value for layer in layers for value in layer]
        moments = [(np.zeros_like(value), np.zeros_like(value)) for value in params]
        for t in range(1, steps + 1):
            if job.batches is None:
                for value, gradient in zip(params, _gradients(layers, X, Y), strict=True):
                    value -= lr * gradient
                continue
            rows = job.batches[t - 1]
            gradients = _gradients(layers, job.x[rows].T, Y[:, rows])
            for value, gradient, (v, s) in zip(params, gradients, moments, strict=True):
                v += 0.1 * (gradient - v)
                s += 0.001 * (gradient * gradient - s)
                value -= lr / (1 - 0.9**t) * v / (np.sqrt(s / (1 - 0.999**t)) + 1e-8)
        return layers

    def train(steps: int):
        trained = [train_one(float(lr), steps) for lr in job.learning_rates]
        return lambda: trained

    return train


def _gradients(layers: Layers, X: np.ndarray, Y: np.ndarray) -> list[np.ndarray]:
    A, m = [X], X.shape[1]
    for W, b in layers[:-1]:
        A.append(np.maximum(W @ A[-1] + b, 0))
    Z = layers[-1][0] @ A[-1] + layers[-1][1]
    if len(Z) == 1:
        dZ = (1 + np.tanh(Z / 2)) / 2 - Y  # the sigmoid, with no overflow
    else:
        exp = np.exp(Z - Z.max(axis=0))
        dZ = exp / exp.sum(axis=0) - Y
    dZ /= m
    gradients = []
    for l in reversed(range(len(layers))):
        gradients[:0] = [dZ @ A[l].T, dZ.sum(axis=1, keepdims=True)]
        if l:
            dZ = (layers[l][0].T @ dZ) * (A[l] > 0)
    return gradients
